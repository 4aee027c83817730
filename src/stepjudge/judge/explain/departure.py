"""The first thing that a file does differently, the module that it lies in, and how to say so."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from stepjudge.judge.explain.baseline import Baseline
from stepjudge.judge.explain.comparison import Comparison, Pass, StepComparison
from stepjudge.judge.explain.modules import around, outermost, owner_of
from stepjudge.judge.explain.reading import Point
from stepjudge.judge.handover import list_names
from stepjudge.protocol.trace import Kind


class Departure(NamedTuple):
    step: int
    """From 1."""
    module: str | None
    cause: str


def first_departure(comparison: Comparison) -> Departure | None:
    """One mistake makes all that follows it wrong, so look in the order in which things happen."""
    for step in comparison.steps:
        for look in (_weights, _forward, _tokens, _backward, _gradients, _scale):
            if departure := look(step):
                return departure
    return None


def last_update(comparison: Comparison) -> Departure:
    """For wrong final weights, when every step started right and computed right."""
    step, _, cause = _update(comparison.steps[-1], "the final weights differ")
    return Departure(step, None, f"{cause} Or final_state is not what was trained.")


def _weights(step: StepComparison) -> Departure | None:
    """Wrong weights make every module wrong, and none of them is to blame."""
    if (wrong := step.wrong_weights) and step.index:
        seen = f"after it the weights differ, most in {list_names(wrong)}"
        return _update(step.run.steps[step.index - 1], seen)
    if wrong:
        cause = (
            f"The first batch meets other weights than the file was given: {list_names(wrong)}. "
            "The file changes them, or takes the batches in another order."
        )
        return Departure(step.number, owner_of(wrong), cause)
    if step.found.changed_midway:
        cause = (
            f"The weights change between the rows of step {step.number}. Take one optimizer step "
            "for each batch, after all its micro-batches."
        )
        return Departure(step.number, None, cause)
    return None


def _update(step: StepComparison, seen: str) -> Departure:
    scale = max(step.found.scales.values(), key=lambda scale: abs(scale - 1), default=1)
    if not step.gradients_agree:
        cause = (
            f"What could be seen of step {step.number} agrees, but {seen}. The weights' gradients "
            "could not all be seen, so look at those and their reduction, and at the optimizer."
        )
    elif abs(scale - 1) > step.floors.share:
        cause = (
            f"The gradients of step {step.number} are right but for a factor of {scale:.4g}, and "
            f"{seen}. Look for clipping or a sum in place of a mean, and at the optimizer."
        )
    else:
        cause = f"The gradients of step {step.number} agree, but {seen}. Look at the optimizer."
    return Departure(step.number, None, cause)


def _forward(step: StepComparison) -> Departure | None:
    if not (point := step.first_wrong(step.forward)):
        return None
    seen = f"In step {step.number}, {point} {_by(step.forward.errors[point])}"
    return _blame(step, step.forward, point, seen)


def _tokens(step: StepComparison) -> Departure | None:
    """Tokens that were left out, or that count for more or less than the others."""
    if step.ends_well:
        return None
    baseline, found, all_steps = step.run.baseline, step.found, step.run.found
    missing = np.setdiff1d(np.arange(baseline.rows * baseline.length), found.covered)
    # Where no step shows them, it may be that we can't recognise the file's tokens.
    if len(missing) and any(len(other.covered) for other in all_steps):
        cause = f"no module was seen with {_name_tokens(missing, baseline)}."
    elif len(found.covered) and not found.backward and any(other.backward for other in all_steps):
        cause = "no backward pass was seen."
    elif idle := [token for token, share in step.uneven_shares.items() if share == 0]:
        cause = f"the loss gives no gradient for {_name_tokens(idle, baseline)}."
    elif step.uneven_shares:
        least, most = min(found.shares.values()), max(found.shares.values())
        cause = (
            f"the tokens count unequally in the loss, from {least:.3g} to {most:.3g} times the "
            "usual. That is what a mean of means does, over micro-batches or ranks of unequal "
            "size. Divide the sum of all the tokens' losses by their number."
        )
    else:
        return None
    return Departure(step.number, None, f"In step {step.number}, {cause}")


def _backward(step: StepComparison) -> Departure | None:
    if step.uneven_shares or not (point := step.first_wrong(step.backward)):
        return None
    seen = f"In step {step.number}, the gradient at {point} {_by(step.backward.errors[point])}"
    if point != next(iter(step.backward.errors)):
        return _blame(step, step.backward, point, seen)
    cause = (
        f"{seen}, though the forward pass agrees that far. Look at the loss and its labels"
        f"{_unseen_between(step, point, None)}."
    )
    return Departure(step.number, None, cause)


def _gradients(step: StepComparison) -> Departure | None:
    if not (wrong := step.wrong_gradients):
        return None
    worst = max(step.found.gradients.values())
    gradual = step.builds_up(worst, step.backward, list(step.backward.errors))
    module = None if gradual else owner_of(wrong)
    advice = (
        f"Look at how {module} gets the gradient of its weights, and at its sum over the ranks "
        "that share them."
        if module
        else "Look at what is done to them between the backward pass and the optimizer: their sum "
        "over ranks and micro-batches, its dtype, zero_grad, and clipping."
    )
    cause = (
        f"In step {step.number}, the optimizer gets a wrong gradient for {list_names(wrong)}: the "
        f"worst {_by(worst)}. {advice}"
    )
    return Departure(step.number, module, cause)


def _scale(step: StepComparison) -> Departure | None:
    """AdamW hardly feels a factor on the gradients, unless it changes between steps.

    SGD does feel one, and `_weights` finds it in the next step.
    """
    first = step.run.found[0].scales
    for rank, scale in step.found.scales.items():
        if abs(scale / first.get(rank, scale) - 1) > step.share_limit:
            cause = (
                f"The gradients point the right way, but are {scale:.4g} times the reference's in "
                f"step {step.number} and {first[rank]:.4g} times in step 1. Clipping does that, "
                "and so does a loss whose scale changes."
            )
            return Departure(step.number, None, cause)
    return None


def _blame(step: StepComparison, one: Pass, point: Point, seen: str) -> Departure:
    """The smallest module that holds both this point and the last one that agrees."""
    agreeing, forward = one.agreeing_before(point), one is step.forward
    if step.builds_up(one.errors[point], one, agreeing):
        cause = (
            f"{seen}. But the difference builds up from smaller ones before it, so no module "
            "stands out. A float32 benchmark tells them apart better than one in bfloat16."
        )
        return Departure(step.number, None, cause)
    if not agreeing:
        return Departure(step.number, None, f"{seen}, and nothing before it could be seen.")
    last = agreeing[-1]
    module = around([last.module, point.module])
    # The rotary embedding's input is not compared, since its values play no part.
    if forward and (point.module, Kind.input) not in step.run.baseline.widths:
        module = module or point.module
    place = f"the {one.name} pass of {module}" if module else "what the file does between them"
    unseen = _unseen_between(step, *((last, point) if forward else (point, last)))
    there = last if forward else f"that at {last}"
    return Departure(
        step.number, module, f"{seen}, though {there} agrees. Look at {place}{unseen}."
    )


def _unseen_between(step: StepComparison, start: Point, end: Point | None) -> str:
    """A clause on the modules that the reference runs between two points, and we didn't see."""
    points = list(step.run.baseline.widths)
    inner = points[points.index(start) + 1 : points.index(end) if end else None]
    names = [p.module for p in inner if p.side == Kind.output and p not in step.forward.errors]
    names = outermost(name for name in names if (name, Kind.input) in inner)
    return f", and at {list_names(names)}, which could not be seen" if names else ""


def _name_tokens(tokens: Iterable[int], baseline: Baseline) -> str:
    rows, positions = np.divmod(list(tokens), baseline.length)
    some = [str(row + 1) for row in np.unique(rows)]
    count = f"{len(rows):,} of the {baseline.rows * baseline.length:,} tokens"
    if len(some) == baseline.rows:
        return f"{count}, at positions {positions.min() + 1} to {positions.max() + 1}"
    return f"{count}, in row{'s' * (len(some) > 1)} {list_names(some)} of {baseline.rows}"


def _by(error: float) -> str:
    if not np.isfinite(error):
        return "is not finite"
    percent = f"{100 * error:.2g}" if error < 0.99 else f"{100 * error:.4g}"
    return f"differs from the reference's by {percent}%"
