"""What a trusted run records, as views of one float32 buffer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from mmap import mmap

import numpy as np
from numpy.typing import NDArray

from stepjudge.protocol.messages import Layout

Floats = NDArray[np.float32]

PROBE_ELEMENTS = 1024
BANDS = 32


def probe(count: int) -> NDArray[np.int64]:
    """Which of a weight's `count` sampled elements have their gradients recorded too."""
    size = min(count, PROBE_ELEMENTS)
    numbers = np.arange(size)
    # Even strides would keep to a few of a matrix's columns.
    return numbers * count // size + numbers * 7919 % (count // size)


def itemised(layout: Layout) -> int | None:
    """The weight whose gradient is also recorded in parts: the last layer's last matrix."""
    matrices = [
        index
        for index, weight in enumerate(layout.weights)
        if len(weight.shape) == 2 and re.search(r"\.\d+\..*(proj|dense|fc2)\.weight$", weight.name)
    ]
    return matrices[-1] if matrices else None


@dataclass(frozen=True)
class Trajectory:
    weights: Floats
    """[steps + 1, sample]: the sampled weights at the start and after each step."""
    logits: Floats
    """[2, sample]: replica 0's last row, before and after the last update."""
    losses: Floats
    """[replicas, batch]: each row's mean loss in the last step."""
    gradients: Floats
    """[steps, probe]: each step's gradient, at the probe of each weight in turn."""
    norms: Floats
    """[1, steps]: the norm of each step's whole gradient."""
    parts: Floats
    """[steps × (batch + BANDS), probe]: the itemised weight's gradient in each step, from each row
    of the replicas' batches, and then from each band of positions. Zero if it has no such parts."""

    @staticmethod
    def shapes(
        steps: int, counts: Sequence[int], replicas: int, batch: int
    ) -> list[tuple[int, int]]:
        return [
            (steps + 1, sum(counts[:-1])),
            (2, counts[-1]),
            (replicas, batch),
            (steps, sum(min(count, PROBE_ELEMENTS) for count in counts[:-1])),
            (1, steps),
            (steps * (batch + BANDS), PROBE_ELEMENTS),
        ]

    @staticmethod
    def size(shapes: Sequence[tuple[int, int]]) -> int:
        return 4 * sum(rows * columns for rows, columns in shapes)

    @classmethod
    def view(cls, buffer: mmap | memoryview, shapes: Sequence[tuple[int, int]]) -> "Trajectory":
        return cls(
            *(
                np.ndarray(shape, np.float32, buffer, offset=cls.size(shapes[:index]))
                for index, shape in enumerate(shapes)
            )
        )
