"""Which module lies within which, by their Hugging Face names."""

import re
from collections.abc import Iterable
from itertools import takewhile

_BLOCK = re.compile(r".*?\.\d+\.[^.]+(?=\.)")


def within(module: str, outer: str) -> bool:
    return f"{module}.".startswith(f"{outer}.")


def outermost(modules: Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(modules))
    return [name for name in names if sum(within(name, other) for other in names) == 1]


def block_of(module: str) -> str | None:
    """The attention or MLP that a module is a part of."""
    return match[0] if (match := _BLOCK.match(module)) else None


def inside_a_layer(module: str) -> bool:
    return block_of(f"{module}.") is not None


def around(modules: Iterable[str]) -> str | None:
    """The one module, or else the smallest that holds them all within one layer."""
    names = set(modules)
    levels = zip(*(name.split(".") for name in names), strict=False)
    common = ".".join(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))
    return common if len(names) == 1 or re.search(r"\.\d+(\.|$)", common) else None


def owner_of(weights: Iterable[str]) -> str | None:
    return around(name.rpartition(".")[0] for name in weights)
