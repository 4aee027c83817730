"""The part of torch.cuda that has no effect on results, for a rehearsal."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ContextDecorator
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

_NO_EFFECT = """synchronize empty_cache set_device set_stream init ipc_collect manual_seed
manual_seed_all reset_peak_memory_stats reset_max_memory_allocated set_per_process_memory_fraction
set_sync_debug_mode"""
_COUNTERS = "memory_allocated memory_reserved max_memory_allocated max_memory_reserved"
_MEMORY = 80 << 30


def _nothing(*_: Any, **__: Any) -> None:
    return None


def _always(value: object) -> Callable[..., Any]:
    return lambda *_, **__: value


class _Event:
    __init__ = wait = synchronize = _nothing
    query = _always(True)
    _time = 0.0

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: "_Event") -> float:
        return 1000 * (end._time - self._time)


class Inert(ContextDecorator):
    __init__ = __enter__ = __exit__ = _nothing


class _Stream(Inert):
    wait_stream = wait_event = synchronize = _nothing
    query = _always(True)

    def record_event(self, event: _Event | None = None) -> _Event:
        (event := event or _Event()).record()
        return event


def overlay_cuda(file: str, device: torch.device, used: Callable[[], None]) -> None:
    """Only the submission sees these. Torch itself must go on believing that there is no GPU."""
    card = SimpleNamespace(
        name="rehearsal", major=8, minor=0, total_memory=_MEMORY, multi_processor_count=108
    )
    ranges = {"range_push": _nothing, "range_pop": _nothing, "mark": _nothing, "range": Inert}
    members = {
        **dict.fromkeys(_NO_EFFECT.split(), _nothing),
        **dict.fromkeys(_COUNTERS.split(), _always(0)),
        **dict.fromkeys(["is_available", "is_initialized", "is_bf16_supported"], _always(True)),
        **dict.fromkeys(["Stream", "stream", "device"], _Stream),
        **dict.fromkeys(["current_stream", "default_stream"], _always(_Stream())),
        "Event": _Event,
        "nvtx": SimpleNamespace(**ranges),
        "current_device": _always(device.index),
        "device_count": _always(dist.get_world_size()),
        "get_device_name": _always(card.name),
        "get_device_capability": _always((card.major, card.minor)),
        "get_device_properties": _always(card),
        "mem_get_info": _always((_MEMORY, _MEMORY)),
        "memory_stats": _always(defaultdict(int)),
    }

    class Overlay(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if name in members and sys._getframe(1).f_code.co_filename == file:
                used()
                return members[name]
            return super().__getattribute__(name)

    torch.cuda.__class__ = Overlay
