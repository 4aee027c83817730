"""How far one step of a trace is from the reference's. Every difference is relative."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from stepjudge.judge.explain.baseline import Baseline, Placed, Step
from stepjudge.judge.explain.reading import Point, Sketch, Tokens
from stepjudge.judge.verify.measure import Doubles
from stepjudge.protocol.trace import Flow
from stepjudge.protocol.trajectory import Floats

_LEAST_ELEMENTS = 8


@dataclass
class Differences:
    """What is absent was not seen."""

    covered: Tokens
    forward: dict[Point, float] = field(default_factory=dict)
    """The worst row's, in the order of the forward pass."""
    backward: dict[Point, float] = field(default_factory=dict)
    """In the order of the backward pass. The first is up to a factor for each token, and the others
    up to the usual one of those."""
    shares: dict[int, float] = field(default_factory=dict)
    """For each token, that factor over the usual one."""
    split: set[str] = field(default_factory=set)
    """Modules that were cut up by hand, so that what is around them may be a partial sum."""
    updates: dict[int, float] = field(default_factory=dict)
    """Of each weight as the step starts, over the way that it should have come."""
    drift: float = 0
    """Of the matrices as the step starts, over their size."""
    changed_midway: bool = False
    gradients: dict[int, float] = field(default_factory=dict)
    """Of each weight's gradient, up to its rank's factor."""
    scales: dict[int, float] = field(default_factory=dict)
    """Those factors, by rank."""


@dataclass(frozen=True)
class _Seen:
    """One point's tokens, once for each rank that had them."""

    groups: Tokens
    """A number for each rank and row."""
    tokens: Tokens
    values: Doubles


def differences(calls: list[Placed], baseline: Baseline, step: int, rounding: float) -> Differences:
    expected = baseline.steps[step]
    tokens = np.concatenate([np.array([-1]), *(placed.tokens for placed in calls)])
    found = Differences(covered=np.unique(tokens)[1:])
    sketches: dict[Point, list[tuple[Placed, Sketch]]] = defaultdict(list)
    for placed in calls:
        for sketch in placed.call.sketches:
            if sketch.point in expected.values and len(sketch.values) == len(placed.tokens):
                if sketch.width == baseline.widths[sketch.point]:
                    sketches[sketch.point].append((placed, sketch))
                else:
                    found.split.add(sketch.point.module)
    for point, values in expected.values.items():
        if seen := _gather(sketches[point], baseline, gradient=False):
            found.forward[point] = _worst_row(seen, values[seen.tokens])
    _compare_backward(sketches, baseline, expected, found)
    _compare_weights(calls, baseline.steps[0], expected, rounding, found)
    _compare_gradients(calls, expected, found)
    return found


def _gather(own: list[tuple[Placed, Sketch]], baseline: Baseline, gradient: bool) -> _Seen | None:
    """A checkpointed module runs twice. The run that got a gradient is the one that counts."""
    parts = [
        (placed.call.rank, placed.tokens, values)
        for placed, sketch in sorted(own, key=lambda pair: pair[1].flow != Flow.arrived)
        if (values := sketch.gradient if gradient else sketch.values) is not None
    ]
    if not parts:
        return None
    size = baseline.rows * baseline.length
    keys = np.concatenate([np.where(t >= 0, rank * size + t, -1) for rank, t, _ in parts])
    keys, first = np.unique(keys, return_index=True)
    keys, first = keys[keys >= 0], first[keys >= 0]
    found = np.concatenate([values for *_, values in parts])[first].astype(np.float64)
    return _Seen(keys // baseline.length, keys % size, found) if len(keys) else None


def _worst_row(seen: _Seen, expected: Floats | Doubles) -> float:
    sizes = np.square(expected, dtype=np.float64).sum(1)
    errors = np.bincount(seen.groups, np.square(seen.values - expected).sum(1))
    # A few tokens with next to no gradient would otherwise make a row of their own look far off.
    totals = np.bincount(seen.groups, sizes + 0.01 * sizes.mean())
    return _finite(np.sqrt(errors / (totals + 1e-300)).max())


def _compare_backward(
    sketches: dict[Point, list[tuple[Placed, Sketch]]],
    baseline: Baseline,
    expected: Step,
    found: Differences,
) -> None:
    """Files scale their loss as they like, by micro-batches or replicas, and undo that later."""
    scale = None
    for point, table in reversed(expected.gradients.items()):
        if scale is None and all(sketch.flow != Flow.arrived for _, sketch in sketches[point]):
            continue
        if not (seen := _gather(sketches[point], baseline, gradient=True)):
            continue
        wanted = table[seen.tokens].astype(np.float64)
        if scale is not None:
            found.backward[point] = _worst_row(seen, scale * wanted)
            continue
        factors = (seen.values * wanted).sum(1) / (np.square(wanted).sum(1) + 1e-300)
        scale = float(np.median(factors[factors != 0])) if factors.any() else 1.0
        found.backward[point] = _worst_row(seen, factors[:, None] * wanted)
        # A token that is already predicted well has a gradient that is mostly rounding.
        sizes = np.linalg.norm(wanted, axis=1)
        clear = sizes > 0.3 * np.median(sizes)
        shares = factors[clear] / scale
        found.shares = dict(zip(seen.tokens[clear].tolist(), shares.tolist(), strict=True))


def _compare_weights(
    calls: list[Placed], initial: Step, expected: Step, rounding: float, found: Differences
) -> None:
    first: dict[tuple[int, int], Floats] = {}
    done: dict[tuple[int, str], set[int]] = defaultdict(set)
    for placed in calls:
        call, tokens = placed.call, set(placed.tokens.tolist()) - {-1}
        if not tokens <= done[call.rank, call.module]:
            done[call.rank, call.module] |= tokens
            for number, values in call.weights.items():
                if (known := first.setdefault((call.rank, number), values)) is not values:
                    found.changed_midway |= not np.array_equal(known, values, equal_nan=True)
    drifts = [0.0]
    for _, number, own, held, wanted in _comparable(first, expected.weights):
        way = max(_norm(wanted - initial.weights[number][own]), rounding * _norm(wanted), 1e-30)
        # AdamW turns the rounding of a gradient near zero into a whole step, in a few elements.
        errors = np.sort(np.abs(held - wanted))[: -2 - len(held) // 200]
        found.updates[number] = max(found.updates.get(number, 0), _finite(_norm(errors) / way))
        if initial.weights[number].any():  # A bias that starts at zero has no size to speak of.
            drifts.append(_finite(_norm(held - wanted) / (_norm(wanted) + 1e-30)))
    found.drift = float(np.sqrt(np.mean(np.square(drifts))))


def _compare_gradients(calls: list[Placed], expected: Step, found: Differences) -> None:
    used = {(placed.call.rank, number) for placed in calls for number in placed.call.weights}
    noted: dict[tuple[int, int], Floats] = {}
    for call in (placed.call for placed in calls):
        for number, values in call.gradients.items():
            if len(values):
                noted.setdefault((call.rank, number), values)
            elif (call.rank, number) in used and number in expected.weight_gradients:
                noted.setdefault((call.rank, number), 0 * expected.weight_gradients[number])
    pairs = [pair for pair in _comparable(noted, expected.weight_gradients) if pair[-1].any()]
    for rank in {rank for rank, *_ in pairs}:
        factors = [float(v @ w / (w @ w)) for r, _, _, v, w in pairs if r == rank and v.any()]
        found.scales[rank] = float(np.median(factors or [1])) or 1.0
    for rank, number, _, given, wanted in pairs:
        error = _finite(_norm(given / found.scales[rank] - wanted) / _norm(wanted))
        found.gradients[number] = max(found.gradients.get(number, 0), error)


def _comparable(
    samples: dict[tuple[int, int], Floats], expected: dict[int, Floats]
) -> Iterator[tuple[int, int, Tokens, Doubles, Doubles]]:
    """Each rank and weight, the elements that it holds, their values and the reference's."""
    for (rank, number), values in samples.items():
        if number in expected and len(values) == len(expected[number]):
            own = np.flatnonzero(~np.isnan(values))
            if len(own) >= _LEAST_ELEMENTS:
                wanted = expected[number][own].astype(np.float64)
                yield rank, number, own, values[own].astype(np.float64), wanted


def _norm(values: Doubles) -> float:
    return float(np.linalg.norm(values))


def _finite(value: float) -> float:
    """NaN would pass every comparison with a limit."""
    return float(value) if np.isfinite(value) else np.inf
