"""The first difference that rounding can't account for, and the module that it lies in."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix
from typing import NamedTuple

import numpy as np

from stepjudge.judge.explain.baseline import Baseline
from stepjudge.judge.explain.differences import Differences
from stepjudge.judge.explain.reading import Point
from stepjudge.judge.handover import list_names
from stepjudge.protocol.messages import Dtype, Layout
from stepjudge.protocol.trace import Kind


class Floors(NamedTuple):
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
"""Times the calibration run's difference."""
_DRIFT = 20
"""Weights that are a little off put everything else off, by up to this many times as much."""
_LARGE = 0.3
"""A partial sum, or a tensor that is kept in another form, differs by more than this."""
_BLOCK = re.compile(r".*?\.\d+\.[^.]+(?=\.)")


class Departure(NamedTuple):
    step: int
    """From 0."""
    module: str | None
    cause: str


@dataclass(frozen=True)
class Comparison:
    baseline: Baseline
    layout: Layout
    dtype: Dtype
    found: Sequence[Differences]
    noise: Sequence[Differences]

    def first_departure(self) -> Departure | None:
        for step in range(len(self.found)):
            one = _StepComparison(self, step)
            for look in (one.start, one.forward, one.tokens, one.backward, one.gradients):
                if departure := look():
                    return departure
        return None

    def last_update(self) -> Departure:
        """For wrong final weights, when every step started right and computed right."""
        last = len(self.found) - 1
        cause = _StepComparison(self, last).wrong_update("the final weights differ")
        return Departure(last, None, f"{cause} Or final_state is not what was trained.")


@dataclass(frozen=True)
class _StepComparison:
    run: Comparison
    step: int

    @property
    def found(self) -> Differences:
        return self.run.found[self.step]

    @property
    def noise(self) -> Differences:
        return self.run.noise[self.step]

    @property
    def floors(self) -> Floors:
        return _FLOORS[self.run.dtype]

    def start(self) -> Departure | None:
        """Wrong weights make every module wrong, and none of them is to blame."""
        if wrong := self._wrong_weights:
            if self.step:
                seen = f"after it the weights differ, most in {list_names(wrong)}"
                cause = _StepComparison(self.run, self.step - 1).wrong_update(seen)
                return Departure(self.step - 1, None, cause)
            return self._at(
                _around(name.rpartition(".")[0] for name in wrong),
                f"The first batch meets other weights than the file was given: {list_names(wrong)}. "
                "The file changes them, or takes the batches in another order.",
            )
        if self.found.changed_midway:
            return self._at(
                None,
                f"The weights change between the rows of step {self.step + 1}. Take one optimizer "
                "step for each batch, after all its micro-batches.",
            )
        return None

    def forward(self) -> Departure | None:
        limits = self._limits(self.found.forward, self.noise.forward, self.floors.forward)
        if not (point := self._first(self.found.forward, limits)):
            return None
        seen = f"In step {self.step + 1}, {point} {_by(self.found.forward[point])}"
        return self._blame(point, self.found.forward, limits, seen, "forward")

    def tokens(self) -> Departure | None:
        if self._ends_well:
            return None
        baseline, step = self.run.baseline, self.step + 1
        missing = np.setdiff1d(np.arange(baseline.rows * baseline.length), self.found.covered)
        # Where no step shows them, it may be that we can't recognise the file's tokens.
        if len(missing) and any(len(found.covered) for found in self.run.found):
            return self._at(None, f"In step {step}, no module was seen with {self._name(missing)}.")
        if len(self.found.covered) and self._no_backward:
            return self._at(None, f"No backward pass was seen in step {step}.")
        uneven = self._uneven_shares
        if idle := [token for token, share in uneven.items() if share == 0]:
            return self._at(
                None, f"In step {step}, the loss gives no gradient for {self._name(idle)}."
            )
        if uneven:
            shares = list(self.found.shares.values())
            return self._at(
                None,
                f"In step {step}, the tokens count unequally in the loss: some count "
                f"{max(shares) / min(shares):.3g} times as much as others. That is what a mean of "
                "means does, over micro-batches or ranks of unequal size. Divide the sum of all "
                "the tokens' losses by their number.",
            )
        return None

    def backward(self) -> Departure | None:
        errors = self.found.backward
        limits = self._limits(errors, self.noise.backward, self.floors.backward)
        point = None if self._uneven_shares else self._first(errors, limits)
        if not point or (errors[point] > _LARGE and self._gradients_agree):
            return None
        seen = f"In step {self.step + 1}, the gradient at {point} {_by(errors[point])}"
        if point != next(iter(errors)):
            return self._blame(point, errors, limits, seen, "backward")
        later = self._between(point, None)
        suspects = f" and {list_names(later)}, which could not be seen" if later else ""
        return self._at(
            None,
            f"{seen}, though the forward pass agrees that far. Look at the loss and its "
            f"labels{suspects}.",
        )

    def gradients(self) -> Departure | None:
        step = self.step + 1
        if wrong := self._wrong_gradients:
            worst = max(self.found.gradients.values())
            module = _around(name.rpartition(".")[0] for name in wrong)
            advice = (
                "Look at what is done to them between the backward pass and the optimizer: their "
                "sum over ranks and micro-batches, its dtype, zero_grad, and clipping."
            )
            if module and not self._gradual(worst, self.found.backward):
                advice = (
                    f"Look at how {module} gets the gradient of its weights, and at its sum over "
                    "the ranks that share them."
                )
            else:
                module = None
            return self._at(
                module,
                f"In step {step}, the optimizer gets a wrong gradient for {list_names(wrong)}: the "
                f"worst {_by(worst)}. {advice}",
            )
        first = self.run.found[0].scales
        for rank, scale in self.found.scales.items():
            limit = max(self.floors.share, _DRIFT * self.found.drift)
            if abs(scale / first.get(rank, scale) - 1) > limit:
                return self._at(
                    None,
                    f"The gradients point the right way, but are {scale:.4g} times the reference's "
                    f"in step {step} and {first[rank]:.4g} times in step 1. Clipping does that, and "
                    "so does a loss whose scale changes.",
                )
        return None

    def wrong_update(self, seen: str) -> str:
        step, scales = self.step + 1, self.found.scales.values()
        if not self._gradients_agree:
            return (
                f"What could be seen of step {step} agrees, but {seen}. The weights' gradients "
                "could not all be seen, so look at those and their reduction, and at the optimizer."
            )
        if abs((scale := max(scales, key=lambda s: abs(s - 1))) - 1) > self.floors.share:
            return (
                f"The gradients of step {step} are right but for a factor of {scale:.4g}, and "
                f"{seen}. Look for clipping or a sum in place of a mean, and at the optimizer."
            )
        return f"The gradients of step {step} agree, but {seen}. Look at the optimizer."

    def _at(self, module: str | None, cause: str) -> Departure:
        return Departure(self.step, module, cause)

    def _limits(
        self, errors: Mapping[Point, float], noise: Mapping[Point, float], floor: float
    ) -> dict[Point, float]:
        floor = max(floor, _DRIFT * (self.found.drift - self.noise.drift))
        return {point: max(floor, _MARGIN * noise.get(point, 0)) for point in errors}

    def _first(self, errors: Mapping[Point, float], limits: Mapping[Point, float]) -> Point | None:
        points = list(errors)
        for index, point in enumerate(points):
            if errors[point] > limits[point] and not self._form(point, points[index + 1 :], errors):
                return point
        return None

    def _form(self, point: Point, later: list[Point], errors: Mapping[Point, float]) -> bool:
        """Whether a large difference is only one of form: what is computed from it is right."""
        if not _LARGE < errors[point] < np.inf:
            return False
        block = _block(point.module)
        if any(_within(split, block or point.module) for split in self.found.split):
            return bool(_BLOCK.match(f"{point.module}."))
        # Within a block, a later module need not depend on an earlier one.
        carried = self.run.baseline.steps[self.step].gradients
        witnesses = [p for p in later if p in carried and (not block or _block(p.module) != block)]
        rounding = min(errors[point] / 50, self.floors.backward)
        return any(errors[witness] < rounding for witness in witnesses)

    def _blame(
        self,
        point: Point,
        errors: Mapping[Point, float],
        limits: Mapping[Point, float],
        seen: str,
        direction: str,
    ) -> Departure:
        """The smallest module that holds both this point and the last one that agrees."""
        points = list(errors)
        agreeing = {p: errors[p] for p in points[: points.index(point)] if errors[p] <= limits[p]}
        if self._gradual(errors[point], agreeing, forward=direction == "forward"):
            return self._at(
                None,
                f"{seen}. But the difference builds up from smaller ones before it, so no module "
                "stands out. A float32 benchmark tells them apart better than one in bfloat16.",
            )
        if not agreeing:
            return self._at(None, f"{seen}, and nothing before it could be seen.")
        last = list(agreeing)[-1]
        module = _around([last.module, point.module])
        if module is None and point.side == Kind.output and direction == "forward":
            # The rotary embedding's input is not compared, since its values play no part.
            module = (
                None if (point.module, Kind.input) in self.run.baseline.widths else point.module
            )
        skipped = self._between(*((last, point) if direction == "forward" else (point, last)))
        place = f"the {direction} pass of {module}" if module else "what the file does between them"
        unseen = f", and at {list_names(skipped)}, which could not be seen" if skipped else ""
        there = "that at " * (direction == "backward")
        return self._at(module, f"{seen}, though {there}{last} agrees. Look at {place}{unseen}.")

    def _gradual(self, error: float, earlier: Mapping[Point, float], forward: bool = False) -> bool:
        """Whether something before was already above rounding, and not much smaller."""
        series = [(earlier, self.noise.forward if forward else self.noise.backward)]
        series += [(self.found.forward, self.noise.forward)] * (not forward)
        return any(
            max(2 * noise.get(point, 0), self.floors.forward / 2, error / 3) < size < _LARGE
            for sizes, noise in series
            for point, size in sizes.items()
        )

    def _between(self, start: Point, end: Point | None) -> list[str]:
        """The outermost modules that the reference runs between two points, and we didn't see."""
        points = list(self.run.baseline.widths)
        inner = points[points.index(start) + 1 : points.index(end) if end else None]
        names = [p.module for p in inner if p.side == Kind.output and p not in self.found.forward]
        return outermost(name for name in names if (name, Kind.input) in inner)

    @cached_property
    def _wrong_weights(self) -> list[str]:
        return self._wrong(self.found.updates, self.noise.updates, self.floors.update)

    @cached_property
    def _wrong_gradients(self) -> list[str]:
        floor = max(self.floors.gradient, _DRIFT * (self.found.drift - self.noise.drift))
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
    def _gradients_agree(self) -> bool:
        all_seen = self.found.gradients.keys() >= self.noise.gradients.keys()
        return all_seen and not self._wrong_gradients

    @property
    def _ends_well(self) -> bool:
        """In float32, right gradients or weights prove that whatever seems missing was done."""
        if self.run.dtype != "float32":
            return False
        if self._gradients_agree or self.step + 1 == len(self.run.found):
            return self._gradients_agree
        after = _StepComparison(self.run, self.step + 1)
        return bool(after.found.updates) and not after._wrong_weights

    @property
    def _no_backward(self) -> bool:
        return not self.found.backward and any(found.backward for found in self.run.found)

    @cached_property
    def _uneven_shares(self) -> dict[int, float]:
        """They mean nothing unless the first gradient points the right way for every token."""
        errors = self.found.backward
        limits = self._limits(errors, self.noise.backward, self.floors.backward)
        if any(errors[top] > limits[top] for top in list(errors)[:1]):
            return {}
        noise = max((abs(share - 1) for share in self.noise.shares.values()), default=0)
        limit = max(self.floors.share, _MARGIN * noise, _DRIFT * self.found.drift)
        return {token: s for token, s in self.found.shares.items() if abs(s - 1) > limit}

    def _name(self, tokens: Iterable[int]) -> str:
        baseline = self.run.baseline
        rows, positions = np.divmod(list(tokens), baseline.length)
        some = [str(row + 1) for row in np.unique(rows)]
        count = f"{len(rows):,} of the {baseline.rows * baseline.length:,} tokens"
        if len(some) == baseline.rows:
            return f"{count}, at positions {positions.min() + 1} to {positions.max() + 1}"
        return f"{count}, in row{'s' * (len(some) > 1)} {list_names(some)} of {baseline.rows}"


def outermost(modules: Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(modules))
    return [name for name in names if sum(_within(name, other) for other in names) == 1]


def _within(module: str, outer: str) -> bool:
    return f"{module}.".startswith(f"{outer}.")


def _block(module: str) -> str | None:
    """The attention or MLP that a module is a part of."""
    return match[0] if (match := _BLOCK.match(module)) else None


def _around(modules: Iterable[str]) -> str | None:
    """The one module, or else the smallest that holds them all within one layer."""
    names = set(modules)
    common = ".".join(commonprefix([name.split(".") for name in names]))
    return common if len(names) == 1 or re.search(r"\.\d+(\.|$)", common) else None


def _by(error: float) -> str:
    if not np.isfinite(error):
        return "is not finite"
    return f"differs from the reference's by {100 * error:.{2 if error < 0.99 else 4}g}%"
