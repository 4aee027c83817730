"""The secret, scattered elements at which a result is compared with the reference."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from stepjudge.contract.job import derive_seed
from stepjudge.protocol.messages import Layout

WEIGHT_ELEMENTS = 1 << 21
_LEAST_PER_TENSOR = 2048
_LOGIT_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Sample:
    layout: Layout
    indices: NDArray[np.int64]
    """Ascending flat indices into each weight in turn, then into the last row of logits."""
    counts: tuple[int, ...]

    @cached_property
    def spans(self) -> list[slice]:
        """Each tensor's part of `indices`. For weights, also of any array of sampled values."""
        return [slice(*ends) for ends in pairwise(accumulate(self.counts, initial=0))]

    @cached_property
    def stands_for(self) -> NDArray[np.float64]:
        """How many of each weight's elements one sampled element represents."""
        sizes = np.array([weight.size for weight in self.layout.weights], np.float64)
        return sizes / np.array(self.counts[:-1], np.float64)


def draw_sample(layout: Layout, sequence_length: int, seed: str) -> Sample:
    random = np.random.default_rng(derive_seed(seed, "sample"))
    total = layout.parameters
    sizes = [weight.size for weight in layout.weights]
    wanted = [max(_LEAST_PER_TENSOR, -(-size * WEIGHT_ELEMENTS // total)) for size in sizes]
    sizes.append((sequence_length - 1) * layout.vocab_size)
    wanted.append(_LOGIT_ELEMENTS)
    parts = [_scatter(size, count, random) for size, count in zip(sizes, wanted, strict=True)]
    return Sample(layout, np.concatenate(parts), tuple(map(len, parts)))


def _scatter(size: int, count: int, random: np.random.Generator) -> NDArray[np.int64]:
    """One element from each of `count` equal stretches, so no large gap goes unseen."""
    if count >= size:
        return np.arange(size)
    edges = np.arange(count + 1) * size // count
    return random.integers(edges[:-1], edges[1:])
