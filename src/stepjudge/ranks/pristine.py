"""Running our own code in a rank as if the submission had never been imported.

This spares honest files a surprise. It is no defence: the judge checks the weights from outside.
"""

import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

import torch

T = TypeVar("T")

# What building a model goes through.
_MODULES = re.compile(
    r"math|torch(\.(_tensor|cuda|cuda\.random|functional|linalg|random))?"
    r"|(torch\.nn|transformers|safetensors)(\..+)?"
)
_ABSENT = object()


class Pristine:
    """What those modules, their classes and their registries held when this was made."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._dtype = device, torch.get_default_dtype()
        owners = {id(owner): owner for owner in _owners()}
        self._before = [(owner, dict(_entries(owner))) for owner in owners.values()]

    def run(self, work: Callable[[], T]) -> T:
        """Whatever the submission has changed is set aside meanwhile, and back afterwards."""
        with ExitStack() as stack:
            for owner, before in self._before:
                now = dict(_entries(owner))
                for key in reversed(_changed(owner, before, now)):  # Hooks keep their order.
                    _put(owner, key, before.get(key, _ABSENT))
                    stack.callback(_put, owner, key, now.get(key, _ABSENT))
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(self._dtype)
            # The default device, autocast, the grad mode and torch's other modes are a thread's.
            with ThreadPoolExecutor(1) as pool:
                if self._device.type == "cuda":
                    pool.submit(torch.cuda.set_device, self._device).result()
                return pool.submit(work).result()


def _owners() -> Iterator[Any]:
    for name, module in list(sys.modules.items()):
        if module is not None and _MODULES.fullmatch(name):
            yield module
            for key, value in list(vars(module).items()):
                kind = type(value)  # `isinstance` would wake lazy objects.
                is_own_class = issubclass(kind, type) and value.__module__ == name
                if is_own_class or (issubclass(kind, dict) and not key.startswith("__")):
                    yield value


def _entries(owner: Any) -> list[tuple[Any, Any]]:
    return list(dict.items(owner) if isinstance(owner, dict) else vars(owner).items())


def _changed(owner: Any, before: dict[Any, Any], now: dict[Any, Any]) -> list[Any]:
    keys = [key for key, value in before.items() if now.get(key, _ABSENT) is not value]
    added = [key for key in now if key not in before]
    if isinstance(owner, type):  # A new attribute matters where it hides an inherited one.
        return keys + [key for key in added if any(key in vars(b) for b in owner.__mro__[1:])]
    return keys + added if isinstance(owner, dict) else keys


def _put(owner: Any, key: Any, value: Any) -> None:
    if not isinstance(owner, type):
        entries = owner if isinstance(owner, dict) else vars(owner)
        if value is not _ABSENT:
            entries[key] = value
        elif key in entries:
            del entries[key]
    elif value is _ABSENT:
        delattr(owner, key)
    else:
        setattr(owner, key, value)
