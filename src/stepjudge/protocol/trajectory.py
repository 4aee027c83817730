"""What a trusted run records, as views of one float32 buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from mmap import mmap

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Trajectory:
    weights: Floats
    """[steps + 1, sample]: the sampled weights at the start and after each step."""
    logits: Floats
    """[2, sample]: replica 0's last row, before and after the last update."""
    losses: Floats
    """[replicas, batch]: each row's mean loss in the last step."""

    @staticmethod
    def shapes(
        steps: int, counts: Sequence[int], replicas: int, batch: int
    ) -> list[tuple[int, int]]:
        return [(steps + 1, sum(counts[:-1])), (2, counts[-1]), (replicas, batch)]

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
