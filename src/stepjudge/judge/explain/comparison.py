"""Which of a file's differences from the reference rounding can't account for.

The control run does the same maths in another order, so its differences are the noise.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stepjudge.hparams.settings import Hparams
from stepjudge.judge.explain.baseline import Baseline, place_trusted
from stepjudge.judge.explain.differences import Differences, differences
from stepjudge.judge.explain.modules import block_of, inside_a_layer, within
from stepjudge.judge.explain.placing import place
from stepjudge.judge.explain.reading import Point, module_names, read_traces
from stepjudge.judge.explain.runs import TrustedTraces
from stepjudge.judge.session import Deadline
from stepjudge.judge.verify.measure import ROUNDING
from stepjudge.protocol.messages import Dtype, Layout


class Floors(NamedTuple):
    """Relative differences that count as rounding, however low the noise is."""

    forward: float
    backward: float
    share: float
    gradient: float
    update: float


_FLOORS: dict[Dtype, Floors] = {
    "float32": Floors(forward=1e-5, backward=2e-5, share=3e-4, gradient=1e-4, update=1e-3),
    "bfloat16": Floors(forward=0.012, backward=0.025, share=0.05, gradient=0.1, update=0.2),
}
_MARGIN = 4
"""Times the noise."""
_EXACT = 1e-6
"""The sketches' own rounding is below this."""
_DRIFT = 20
"""Weights that are a little off put everything else off, by up to this many times as much."""
_LARGE = 0.3
"""A partial sum, or a tensor that is kept in another form, differs by more than this."""


@dataclass(frozen=True)
class Comparison:
    baseline: Baseline
    layout: Layout
    dtype: Dtype
    found: Sequence[Differences]
    """By step, as far as the traces go."""
    noise: Sequence[Differences]

    @classmethod
    def of(
        cls, own: Sequence[memoryview], trusted: TrustedTraces, hparams: Hparams, replicas: int
    ) -> "Comparison":
        rows = replicas * hparams.benchmark_batch_size
        length = hparams.benchmark_sequence_length - 1
        names = module_names(trusted.reference[0])
        reference, control = (
            place_trusted(read_traces(traces, names), rows, length)
            for traces in (trusted.reference, trusted.control)
        )
        baseline = Baseline.of(reference[: len(control)], rows, length)
        deadline = Deadline(hparams.eval_timeout, "eval_timeout")
        placed = place(read_traces(own, names), baseline, deadline)
        rounding = ROUNDING[hparams.dtype]
        found, noise = (
            [differences(calls, baseline, step, rounding) for step, calls in enumerate(run)]
            for run in (placed, control[: len(placed)])
        )
        return cls(baseline, trusted.layout, hparams.dtype, found, noise)

    @cached_property
    def steps(self) -> list["StepComparison"]:
        return [StepComparison(self, index) for index in range(len(self.found))]


@dataclass(frozen=True)
class Pass:
    """A forward or a backward pass: its points, in the order in which it reaches them."""

    name: str
    errors: Mapping[Point, float]
    noise: Mapping[Point, float]
    floor: float

    def agrees(self, point: Point) -> bool:
        margin = _MARGIN / 2 if point == self._first_inexact else _MARGIN
        return self.errors[point] <= max(self.floor, margin * self.noise.get(point, 0))

    @cached_property
    def _first_inexact(self) -> Point | None:
        """Up to there no rounding has built up, though it has in the noise."""
        inexact = (point for point, error in self.errors.items() if error > _EXACT)
        return next(inexact, None) if self.name == "forward" else None

    def agreeing_before(self, point: Point) -> list[Point]:
        points = list(self.errors)
        return [p for p in points[: points.index(point)] if self.agrees(p)]


class StepComparison:
    def __init__(self, run: Comparison, index: int) -> None:
        self.run, self.index, self.number = run, index, index + 1
        self.found = found = run.found[index]
        self.noise = noise = run.noise[index]
        self.floors = floors = _FLOORS[run.dtype]
        self._drift = drift = _DRIFT * (found.drift - noise.drift)
        self.forward = Pass("forward", found.forward, noise.forward, max(floors.forward, drift))
        self.backward = Pass(
            "backward", found.backward, noise.backward, max(floors.backward, drift)
        )

    def first_wrong(self, one: Pass) -> Point | None:
        points = list(one.errors)
        for index, point in enumerate(points):
            if not one.agrees(point) and not self._other_form(one, point, points[index + 1 :]):
                return point
        return None

    def _other_form(self, one: Pass, point: Point, later: list[Point]) -> bool:
        """Whether a large difference is only one of form: what is computed from it is right."""
        error, block = one.errors[point], block_of(point.module)
        if not _LARGE < error < np.inf:
            return False
        if one is self.backward and self.gradients_agree:
            return True
        if any(within(split, block or point.module) for split in self.found.split):
            return inside_a_layer(point.module)
        # Within a block, a later module need not depend on an earlier one.
        carried = self.run.baseline.steps[self.index].gradients
        results = [p for p in later if p in carried and (not block or block_of(p.module) != block)]
        return any(one.errors[p] < min(error / 50, self.floors.backward) for p in results)

    def builds_up(self, error: float, one: Pass, earlier: Sequence[Point]) -> bool:
        """Whether something before was already above rounding, and not much smaller."""
        before = [(one, point) for point in earlier]
        if one is self.backward:
            before += [(self.forward, point) for point in self.forward.errors]
        least = max(self.floors.forward / 2, error / 3)
        return any(
            max(2 * own.noise.get(p, 0), least) < own.errors[p] < _LARGE for own, p in before
        )

    @cached_property
    def wrong_weights(self) -> list[str]:
        """As the step starts."""
        return self._wrong(self.found.updates, self.noise.updates, self.floors.update)

    @cached_property
    def wrong_gradients(self) -> list[str]:
        floor = max(self.floors.gradient, self._drift)
        return self._wrong(self.found.gradients, self.noise.gradients, floor)

    def _wrong(
        self, errors: Mapping[int, float], noise: Mapping[int, float], floor: float
    ) -> list[str]:
        """The worst first. Each weight has the noise of the worst of its kind, as in the checks."""
        names = [weight.name for weight in self.run.layout.weights]
        roles = [re.sub(r"\d+(?=\.)", "", name) for name in names]
        limits = dict.fromkeys(roles, floor)
        for number, error in noise.items():
            limits[roles[number]] = max(limits[roles[number]], _MARGIN * error)
        excess = {names[number]: error / limits[roles[number]] for number, error in errors.items()}
        return sorted((name for name in excess if excess[name] > 1), key=lambda n: -excess[n])

    @property
    def gradients_agree(self) -> bool:
        all_seen = self.found.gradients.keys() >= self.noise.gradients.keys()
        return all_seen and not self.wrong_gradients

    @property
    def ends_well(self) -> bool:
        """In float32, right gradients or weights prove that whatever seems missing was done."""
        if self.run.dtype != "float32":
            return False
        if self.gradients_agree or self.number == len(self.run.steps):
            return self.gradients_agree
        after = self.run.steps[self.index + 1]
        return bool(after.found.updates) and not after.wrong_weights

    @property
    def share_limit(self) -> float:
        """How far from 1 a factor on a token's loss, or on all the gradients, may seem to be."""
        return max(self.floors.share, _DRIFT * self.found.drift)

    @cached_property
    def uneven_shares(self) -> dict[int, float]:
        """They mean nothing unless the first gradient points the right way for every token."""
        top = next(iter(self.backward.errors), None)
        if top is None or not self.backward.agrees(top):
            return {}
        noise = max((abs(share - 1) for share in self.noise.shares.values()), default=0)
        limit = max(self.share_limit, _MARGIN * noise)
        return {token: s for token, s in self.found.shares.items() if abs(s - 1) > limit}
