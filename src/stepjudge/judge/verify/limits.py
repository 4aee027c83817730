"""The quick checks' limits: a floor for each dtype, or three times the noise of honest rounding."""

import re
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.contract.limits import Limits
from stepjudge.hparams.settings import Hparams, Verification
from stepjudge.judge.verify.measure import Doubles, legal_losses, measure, relative_error
from stepjudge.judge.verify.reader import Result
from stepjudge.judge.verify.sample import Sample
from stepjudge.protocol.messages import Dtype, Layout
from stepjudge.protocol.trajectory import Trajectory

MARGIN = 3
CEILINGS = {"update": 0.4, "steps": 0.3}
_CHANGED_ROOM = 0.01
CALMER = "Lower the learning rate, or use fewer steps, a larger model or float32."


class Noise(BaseModel):
    """How far one seed's calibration run is from its reference."""

    update: float
    steps: float
    tensors: list[float]
    logits: float
    loss: float
    weight_error: float
    changed: float
    """Not a distance: the share of the weights that moved."""
    reference_loss: float


def floors(loss: float, layout: Layout, dtype: Dtype) -> Limits:
    """`loss` is a reference's."""
    if dtype == "float32":
        tensors = [1e-3] * len(layout.weights)
        return Limits(update=3e-4, steps=3e-4, tensors=tensors, logits=1e-4, loss=1e-4)
    tensors = _one_reversed(layout).clip(0.2).tolist()
    return Limits(update=0.10, steps=0.03, tensors=tensors, logits=0.03, loss=0.01 * loss)


def measure_noise(
    run: Trajectory, reference: Trajectory, sample: Sample, hparams: Hparams
) -> Noise:
    require_sane(run, "calibration run")
    errors = measure(Result.of(run), reference, sample, hparams)
    # A flipped route shakes every tensor, and in some it reverses a few elements' steps.
    # In float32 flips are too few for one run to show that in each kind of tensor.
    routed = any(".experts." in weight.name for weight in sample.layout.weights)
    least = (_one_reversed(sample.layout) / MARGIN).clip(errors.update)
    least *= routed and hparams.dtype == "float32"
    return Noise(
        update=errors.update,
        steps=float(np.abs(errors.steps).max()),
        tensors=np.maximum(errors.tensors, least).tolist(),
        logits=max(map(relative_error, run.logits, reference.logits)),
        loss=float(np.abs(legal_losses(run) - legal_losses(reference)).max()),
        weight_error=errors.weight_error,
        changed=errors.changed,
        reference_loss=float(reference.losses.mean()),
    )


def calibrated(noises: Sequence[Noise], layout: Layout, dtype: Dtype) -> Limits:
    """From the noisiest of some seeds."""
    floor = floors(max(noise.reference_loss for noise in noises), layout, dtype)
    scalars = {
        name: max(getattr(floor, name), *(MARGIN * getattr(noise, name) for noise in noises))
        for name in ("update", "steps", "logits", "loss")
    }
    for name, ceiling in CEILINGS.items():
        if (limit := scalars[name]) > ceiling:
            raise unjudgeable(
                f"Honest runs differ so much that the {name} check would need a limit of "
                f"{limit:.2g}, and above {ceiling} it can't tell them from cheats. {CALMER}"
            )
    tensors = _by_role(np.max([noise.tensors for noise in noises], axis=0), layout)
    return Limits(**scalars, tensors=np.maximum(floor.tensors, MARGIN * tensors).tolist())


def require_room(noise: Noise, named: Verification) -> None:
    """Crusades' thresholds must leave an honest file room on every seed."""
    for key, needed in (
        ("max_loss_difference", MARGIN * noise.loss),
        ("weight_relative_error_max", MARGIN * noise.weight_error),
    ):
        if (limit := getattr(named, key)) is not None and limit < needed:
            raise unjudgeable(
                f"verification.{key} is {limit}, and honest files need {needed:.2g}. Raise it."
            )
    require_change(noise.changed - _CHANGED_ROOM, named)


def require_change(possible: float, named: Verification) -> None:
    if (limit := named.min_params_changed_ratio) is not None and possible < limit:
        raise unjudgeable(
            f"verification.min_params_changed_ratio is {limit}, but the reference itself is sure "
            f"to change only {possible:.3f} of the weights. Lower it."
        )


def require_sane(run: Trajectory, name: str) -> None:
    if not all(np.isfinite(part).all() for part in (run.weights[-1], run.logits, run.losses)):
        raise unjudgeable(f"The {name} diverged. Lower the learning rate.")
    if np.array_equal(run.weights[0], run.weights[-1]):
        raise unjudgeable(f"The {name}'s weights never moved. Raise the learning rate.")


def unjudgeable(message: str) -> Failure:
    return ErrorCode.unjudgeable_benchmark(f"This benchmark can't be judged. {message}")


def role_of(name: str) -> str:
    """What a weight's name has in common with its peers' in the other layers."""
    return re.sub(r"\b\d+(?=\.)", "*", name)


def _one_reversed(layout: Layout) -> Doubles:
    """Each tensor's error if rounding sends one of its elements the other way.

    In a tiny tensor that is most of the noise, and too rare for a calibration run to show.
    """
    error: Doubles = 2 / np.sqrt([weight.size for weight in layout.weights])
    return error


def _by_role(noise: Doubles, layout: Layout) -> Doubles:
    """A small tensor's noise is too rough a figure alone, so each takes its peers' worst."""
    roles = [role_of(weight.name) for weight in layout.weights]
    worst: dict[str, float] = {}
    for role, value in zip(roles, noise, strict=True):
        worst[role] = max(worst.get(role, 0), value)
    return np.array([worst[role] for role in roles])
