"""Which tokens of which step a file gave to a module, told by nothing but the values.

So it doesn't matter how a file splits its batches, in what order it runs them, or when it fetches
them. A call that fits nowhere, such as a pipeline's trial pass, is left out.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stepjudge.judge.explain.baseline import Baseline, Placed
from stepjudge.judge.explain.reading import Call, Point, RankTrace, Sketch, Tokens
from stepjudge.judge.session import Deadline
from stepjudge.protocol.trace import SKETCH
from stepjudge.protocol.trajectory import Floats

_SAME = 0.02
"""The most that one minus the cosine may be between two sketches of the same tokens."""
_BLOCK = 1 << 22


def place(
    traces: Sequence[RankTrace], baseline: Baseline, deadline: Deadline
) -> list[list[Placed]]:
    """By step, as far as every trace goes."""
    steps: list[list[Placed]] = [[] for _ in baseline.steps]
    reached = len(steps)
    for trace in traces:
        step = 0
        for step, placed in _place_rank(_until_trained(trace.calls), baseline, deadline):
            steps[step].append(placed)
        if not trace.complete or deadline.left() <= 0:
            reached = min(reached, step)
    return [_without_stand_ins(calls) for calls in steps[:reached]]


def _until_trained(calls: list[Call]) -> list[Call]:
    """What follows the last backward pass may have the updated weights: the final logits do."""
    last = max((index for index, call in enumerate(calls) if call.trained), default=len(calls))
    kept, rest = calls[: last + 1], calls[last + 1 :]
    if rest:
        noted = {n: values for call in calls[last:][::-1] for n, values in call.gradients.items()}
        kept[-1] = replace(kept[-1], gradients=noted)
    return kept


def _without_stand_ins(calls: list[Placed]) -> list[Placed]:
    working = {placed.call.module for placed in calls if not placed.call.idle}
    return [
        replace(placed, call=replace(placed.call, sketches=[], weights={}))
        if placed.call.idle and placed.call.module in working
        else placed
        for placed in calls
    ]


def _place_rank(
    calls: list[Call], baseline: Baseline, deadline: Deadline
) -> Iterator[tuple[int, Placed]]:
    order = {point.module: n for n, point in enumerate(baseline.widths)}
    layouts = {len(c.positions): c.positions for c in calls if c.positions is not None}
    step, before = 0, None
    for call in calls:
        if deadline.left() <= 0:
            return
        tokens = None
        if given := call.input:
            if found := _search(given, layouts, baseline, step):
                step, tokens = found
            elif (
                # An input that is far off is still the previous module's tokens.
                before
                and len(before.tokens) == len(given.values)
                and order.get(call.module, -1) > order.get(before.call.module, len(order))
            ):
                tokens = before.tokens
        before = None if tokens is None else Placed(call, tokens)
        # The optimizer's step is noted with whichever call came last.
        yield step, before or Placed(replace(call, sketches=[], weights={}), np.empty(0, np.int64))


def _search(
    given: Sketch, layouts: dict[int, Floats], baseline: Baseline, current: int
) -> tuple[int, Tokens] | None:
    if baseline.widths.get(given.point) != given.width or not np.isfinite(given.values).all():
        return None
    steps = sorted(range(len(baseline.steps)), key=lambda step: abs(step - current - 0.4))
    shapes = list(_positions(given, layouts, baseline.length))
    for step in steps:
        table = _table(baseline, step, given.point).reshape(baseline.rows, -1, SKETCH)
        fits = [_by_rows(given.values, positions, table) for positions in shapes]
        if fits and (best := min(fits, key=lambda fit: fit[0]))[0] < _SAME:
            return step, best[1]
    if given.width:
        for step in steps[:2]:
            tokens = _by_tokens(given.values, _table(baseline, step, given.point))
            if np.mean(tokens >= 0) > 0.6:
                return step, tokens
    return None


def _table(baseline: Baseline, step: int, point: Point) -> Floats:
    with suppress(KeyError):
        return baseline.steps[step].values[point]
    return np.zeros((baseline.rows * baseline.length, SKETCH), np.float32)


def _positions(given: Sketch, layouts: dict[int, Floats], length: int) -> Iterator[Tokens]:
    """What each row's positions may be: all, the first few, or the rank's position_ids."""
    own = len(given.values) // given.rows
    if own % length == 0:
        yield np.arange(length)
        return
    if own <= length + 1:
        yield np.arange(own)
    if own in layouts:
        yield np.nan_to_num(layouts[own]).clip(-1, length).astype(np.int64)


def _by_rows(values: Floats, positions: Tokens, table: Floats) -> tuple[float, Tokens]:
    """How unlike the nearest rows they are, and their tokens."""
    length = table.shape[1]
    real = np.zeros(len(positions), bool)
    real[np.unique(positions, return_index=True)[1]] = True
    real &= (positions >= 0) & (positions < length)
    rows = values.reshape(-1, len(positions), SKETCH)
    if not real.any() or len(rows) > 2 * len(table):
        return np.inf, positions
    unlike = 1 - _unit(rows[:, real]) @ _unit(table[:, positions[real]]).T
    nearest, distance, clear = _nearest(unlike)
    tokens = np.where(real & (clear & (distance < _SAME))[:, None], positions, -1)
    tokens = np.where(tokens >= 0, tokens + length * nearest[:, None], -1)
    return float(np.median(distance)), tokens.ravel()


def _by_tokens(values: Floats, table: Floats) -> Tokens:
    """For what is not cut into rows, such as a chunked head's input."""
    if len(values) > 2 * len(table):
        return np.full(len(values), -1)
    tokens, squares = [], np.square(table, dtype=np.float64).sum(1)
    for block in np.array_split(values.astype(np.float64), -(-len(values) * len(table) // _BLOCK)):
        own = np.square(block).sum(1, keepdims=True)
        nearest, distance, clear = _nearest((own + squares - 2 * block @ table.T) / (own + 1e-30))
        tokens.append(np.where(clear & (distance < _SAME / 10), nearest, -1))
    return np.concatenate(tokens)


def _nearest(
    distances: NDArray[np.float64],
) -> tuple[Tokens, NDArray[np.float64], NDArray[np.bool_]]:
    """Text repeats itself, and equal inputs have unequal gradients: a tie is not `clear`."""
    best = distances.min(1)
    rivals = (distances <= 4 * np.abs(best[:, None]) + 1e-9).sum(1)
    return distances.argmin(1), best, rivals == 1


def _unit(rows: Floats) -> NDArray[np.float64]:
    flat = rows.reshape(len(rows), -1).astype(np.float64)
    unit: NDArray[np.float64] = flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-30)
    return unit
