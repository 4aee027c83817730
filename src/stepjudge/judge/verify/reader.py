"""Reading a sealed result at the sample, in memory that doesn't grow with the model."""

import mmap
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from stepjudge.contract.errors import ErrorCode
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.handover import Plan, Slot
from stepjudge.judge.verify.sample import Sample
from stepjudge.protocol.messages import ITEM_SIZE, LOGITS, Dtype, Layout, Piece
from stepjudge.protocol.trajectory import Floats, Trajectory

_CHUNK_ELEMENTS = 1 << 18


@dataclass(frozen=True)
class Result:
    """What a run ended with, at the sample."""

    weights: Floats
    spread: Floats
    """How far any other copy of each weight is from the first."""
    logits: Floats
    loss: float
    non_finite: dict[str, int] = field(default_factory=dict)
    """By tensor, counting every element and not only the sample."""
    holders: dict[str, list[int]] = field(default_factory=dict)
    """The ranks that each weight came from."""
    wider_dtype: bool = False

    @classmethod
    def of(cls, run: Trajectory) -> "Result":
        """What a trusted run would have returned."""
        final = np.array(run.weights[-1])
        return cls(final, np.zeros_like(final), np.array(run.logits[0]), float(run.losses[0, -1]))


def read_result(buffers: Sequence[int], plan: Plan, sample: Sample, dtype: Dtype) -> Result:
    weights = sample.layout.weights
    names = [*(weight.name for weight in weights), LOGITS]
    number = {name: n for n, weight in enumerate(weights) for name in weight.names}
    values = np.zeros(len(sample.indices), np.float32)
    spread = np.zeros_like(values)
    seen = np.zeros(len(values), bool)
    non_finite = {} if np.isfinite(plan.final_loss) else {"final_loss": 1}
    holders: dict[str, list[int]] = {}
    for slot in plan.slots:
        tensor = number.get(slot.piece.name, -1)
        span, name = sample.spans[tensor], names[tensor]
        inside, local = _within(slot.piece, sample.indices[span])
        found, bad = _take(buffers[slot.buffer], slot, local, dtype)
        columns = span.start + inside
        first = np.where(seen[columns], values[columns], found)
        with np.errstate(all="ignore"):
            spread[columns] = np.maximum(spread[columns], np.abs(found - first))
        values[columns], seen[columns] = first, True
        holders.setdefault(name, []).append(slot.rank)
        if bad:
            non_finite[name] = non_finite.get(name, 0) + bad
    for name, span in zip(names, sample.spans, strict=True):
        if not seen[span].all():
            raise (
                ErrorCode.missing_logits if name == LOGITS else ErrorCode.incomplete_final_state
            )(f"Some shards of {name} are missing. Every rank that holds one must return it.")
    end = sample.spans[-1].start
    return Result(
        values[:end],
        spread[:end],
        values[end:],
        plan.final_loss,
        non_finite,
        holders,
        plan.wider_dtype,
    )


def assemble(
    buffers: Sequence[int], plan: Plan, layout: Layout, dtype: Dtype, into: Buffer
) -> None:
    """Copy all of a result's weights into one buffer. Of several copies, the first counts."""
    item = ITEM_SIZE[dtype]
    into.reserve(layout.parameters * item)
    target = mmap.mmap(into.descriptor, 0)
    places = zip(layout.weights, layout.starts, strict=True)
    starts = {name: start * item for weight, start in places for name in weight.names}
    for slot in reversed(plan.slots):
        if (piece := slot.piece).name in starts and piece.size:
            source = mmap.mmap(buffers[slot.buffer], 0, access=mmap.ACCESS_READ)
            spans = zip(piece.start, piece.shape, strict=True)
            box = np.ix_(*_axes(piece)) if piece.gaps else tuple(slice(a, a + n) for a, n in spans)
            whole = np.ndarray(piece.whole, f"u{item}", target, starts[piece.name])
            whole[box] = np.ndarray(piece.shape, f"u{item}", source, slot.offset)


def _within(
    piece: Piece, indices: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Which of a tensor's sampled elements are in a piece, and where. Both stay ascending."""
    if piece.shape == piece.whole:
        return np.arange(len(indices)), indices
    position = np.array(np.unravel_index(indices, piece.whole))
    for dim, axis in enumerate(_axes(piece)):
        local = np.full(piece.whole[dim], -1)
        local[axis] = np.arange(len(axis))
        position[dim] = local[position[dim]]
    inside = np.flatnonzero((position >= 0).all(axis=0))
    return inside, np.ravel_multi_index(tuple(position[:, inside]), piece.shape)


def _axes(piece: Piece) -> list[NDArray[np.int64]]:
    """Along each dimension, the indices of the whole tensor that a piece holds."""
    steps = [np.ones(length, np.int64) for length in piece.shape]
    for dim, at, length in piece.gaps:
        steps[dim][at] += length
    return [start - 1 + own.cumsum() for start, own in zip(piece.start, steps, strict=True)]


def _take(
    descriptor: int, slot: Slot, local: NDArray[np.int64], dtype: Dtype
) -> tuple[Floats, int]:
    """A piece's values at some indices, and how many of all its values are not finite."""
    item = ITEM_SIZE[dtype]
    # bfloat16 is the upper half of a float32. An exponent of all ones is not finite.
    shift = 32 - 8 * item
    exponent = 0x7F800000 >> shift
    found = np.empty(len(local), np.uint32)
    bad = 0
    for start in range(0, slot.piece.size, _CHUNK_ELEMENTS):
        count = min(_CHUNK_ELEMENTS, slot.piece.size - start)
        data = os.pread(descriptor, count * item, slot.offset + start * item)
        bits = np.frombuffer(data, f"u{item}")
        bad += int(np.count_nonzero(bits & exponent == exponent))
        low, high = np.searchsorted(local, (start, start + count))
        found[low:high] = bits[local[low:high] - start]
    return (found << shift).view(np.float32), bad
