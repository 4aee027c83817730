"""Tolerances: a floor for each dtype, or three times the noise of honest rounding."""

import re
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.hparams.settings import Hparams
from stepjudge.judge.verify.measure import Doubles, legal_losses, measure, relative_error
from stepjudge.judge.verify.reader import Result
from stepjudge.judge.verify.sample import Sample
from stepjudge.protocol.messages import Dtype, Layout
from stepjudge.protocol.trajectory import Trajectory

MARGIN = 3
CEILINGS = {"update": 0.4, "steps": 0.3}


class Noise(BaseModel):
    """How far the calibration run is from the reference."""

    update: float
    steps: float
    tensors: list[float]
    logits: float
    loss: float


@dataclass(frozen=True)
class Limits:
    update: float
    steps: float
    tensors: Doubles
    logits: float
    loss: float


def floors(reference: Trajectory, layout: Layout, dtype: Dtype) -> Limits:
    each = np.ones(len(layout.weights))
    if dtype == "float32":
        return Limits(update=3e-4, steps=3e-4, tensors=1e-3 * each, logits=1e-4, loss=1e-4)
    loss = 0.01 * float(reference.losses.mean())
    return Limits(update=0.10, steps=0.03, tensors=0.2 * each, logits=0.03, loss=loss)


def measure_noise(
    run: Trajectory, reference: Trajectory, sample: Sample, hparams: Hparams
) -> Noise:
    require_sane(run, "calibration run")
    errors = measure(Result.of(run), reference, sample, hparams)
    # A flipped route shakes every tensor, and in some it reverses a few elements' steps.
    # In float32 flips are too few for one run to show that in each kind of tensor.
    routed = any(".experts." in weight.name for weight in sample.layout.weights)
    least = errors.update if routed and hparams.dtype == "float32" else 0
    return Noise(
        update=errors.update,
        steps=float(np.abs(errors.steps).max()),
        tensors=np.maximum(errors.tensors, least).tolist(),
        logits=max(map(relative_error, run.logits, reference.logits)),
        loss=float(np.abs(legal_losses(run) - legal_losses(reference)).max()),
    )


def calibrated(floor: Limits, noise: Noise, layout: Layout) -> Limits:
    limits = Limits(
        update=max(floor.update, MARGIN * noise.update),
        steps=max(floor.steps, MARGIN * noise.steps),
        tensors=np.maximum(floor.tensors, MARGIN * _by_role(noise.tensors, layout)),
        logits=max(floor.logits, MARGIN * noise.logits),
        loss=max(floor.loss, MARGIN * noise.loss),
    )
    for name, ceiling in CEILINGS.items():
        if (limit := getattr(limits, name)) > ceiling:
            raise _unjudgeable(
                f"Honest runs differ so much that the {name} check would need a limit of "
                f"{limit:.2g}, and above {ceiling} it can't tell them from cheats. Lower the "
                "learning rate, or use fewer steps, a larger model or float32."
            )
    return limits


def require_sane(run: Trajectory, name: str) -> None:
    if not all(np.isfinite(part).all() for part in (run.weights[-1], run.logits, run.losses)):
        raise _unjudgeable(f"The {name} diverged. Lower the learning rate.")
    if np.array_equal(run.weights[0], run.weights[-1]):
        raise _unjudgeable(f"The {name}'s weights never moved. Raise the learning rate.")


def _by_role(noise: list[float], layout: Layout) -> Doubles:
    """A small tensor's noise is too rough a figure alone, so each takes its peers' worst.

    Its peers are the same tensor in the other layers.
    """
    roles = [re.sub(r"\d+(?=\.)", "", weight.name) for weight in layout.weights]
    worst: dict[str, float] = {}
    for role, value in zip(roles, noise, strict=True):
        worst[role] = max(worst.get(role, 0), value)
    return np.array([worst[role] for role in roles])


def _unjudgeable(message: str) -> Failure:
    return ErrorCode.unjudgeable_benchmark(f"This benchmark can't be judged. {message}")
