"""What an audit's replay adds up, as views of one float32 buffer."""

from dataclasses import dataclass
from itertools import accumulate
from math import prod
from mmap import mmap

import numpy as np

from stepjudge.protocol.messages import Layout, Task
from stepjudge.protocol.trajectory import Floats


@dataclass(frozen=True)
class Tally:
    overlaps: Floats
    """[runs, steps, rows, positions]: each run's residual, along each token's gradient."""
    responses: Floats
    """[steps, rows, positions]: what that would be if the token were missing."""
    witnesses: Floats
    """[steps, weights]: the elements that came nearest to rounding otherwise in each step."""
    flipped: Floats
    """[runs, steps, weights]: how many of those each run ends with at another value."""
    unseen: Floats
    """[weights]: 1 for a weight that the model multiplies by in a way that the audit can't see."""
    strayed: Floats
    """[weights]: not 0 for a weight that the replay didn't leave where the reference did."""

    @staticmethod
    def shapes(task: Task, layout: Layout, replicas: int, runs: int) -> list[tuple[int, ...]]:
        tokens = task.steps, replicas * task.batch_size, task.sequence_length - 1
        weights = task.steps, len(layout.weights)
        return [(runs, *tokens), tokens, weights, (runs, *weights), weights[1:], weights[1:]]

    @staticmethod
    def size(shapes: list[tuple[int, ...]]) -> int:
        return 4 * sum(map(prod, shapes))

    @classmethod
    def view(cls, buffer: mmap | memoryview, shapes: list[tuple[int, ...]]) -> "Tally":
        offsets = accumulate((4 * prod(shape) for shape in shapes), initial=0)
        places = zip(shapes, offsets, strict=False)
        return cls(*(np.ndarray(shape, np.float32, buffer, offset) for shape, offset in places))
