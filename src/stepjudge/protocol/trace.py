"""A rank's trace: sketches of what its modules computed, as records one after another in a buffer.

A token's sketch is its vector times a fixed random matrix, so two sketches differ, relatively, by
about as much as their vectors do. The submission can write to its trace, which only ever explains.
"""

import struct
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SKETCH = 8
WEIGHT_ELEMENTS = 2048


class Kind(IntEnum):
    names = auto()
    """The traced modules' names, one on each line, in the order of their numbers."""
    call = auto()
    """A traced module is called, and not from within another. The next records are of that call."""
    positions = auto()
    """The position_ids that it was given."""
    input = auto()
    output = auto()
    weight = auto()
    """A sample of a weight as its module is called. Without values, it is as it last was."""
    gradient = auto()
    """A sample of a weight's gradient as its optimizer steps. Without values, it has none."""
    full = auto()
    """There is no room for more."""


class Flow(IntEnum):
    """What became of an input's or output's gradient. Its sketches follow those of the values."""

    not_needed = 0
    awaited = auto()
    arrived = auto()


class Header(NamedTuple):
    """`size` bytes follow, which but for the names are float32. NaN is a value held elsewhere."""

    flow: int
    kind: int
    subject: int
    """A module's number, or a weight's in the layout."""
    size: int
    rows: int = 0
    width: int = 0
    """Of the vectors that were sketched. It is 0 for token ids."""


HEADER = struct.Struct(f"={len(Header._fields)}i")


def sketch_ids(ids: NDArray[np.int64]) -> NDArray[np.float32]:
    """Equal for equal tokens, and unrelated for others."""
    angles = (ids[..., None] + 1) * 1e3 * np.sqrt(np.arange(SKETCH) + 1.5)
    return np.asarray(np.cos(angles), np.float32)
