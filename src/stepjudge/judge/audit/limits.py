"""The audit's limits, from its view of honest runs. Over its ceiling, a view would be blind."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from stepjudge.contract.limits import AuditLimits
from stepjudge.judge.audit import flips
from stepjudge.judge.audit.views import (
    STANDARD_ERRORS,
    lack_limits,
    lacks_of,
    mean_of,
    spread_of,
    stretches,
)
from stepjudge.judge.verify.limits import CALMER, MARGIN, unjudgeable
from stepjudge.judge.verify.measure import Doubles
from stepjudge.protocol.messages import Dtype, Layout
from stepjudge.protocol.tally import Tally

SPREAD_ALLOWANCE, FLIP_ALLOWANCE = 0.03, 0.04
"""Beyond the calibration run's rounding, for gradients and activations in fp8 or int8."""
_ROOM_PER_FLIP, _ROOM = 1.2, (0.12, 0.3)
"""Flips grow ever more slowly with the error, so a noisy place needs less than the usual margin."""
_LEAST_STEP_LACK = 0.015
"""Rounding has no direction, so over a whole step even fp8 and int8 leave a fifth of this."""
CEILINGS = {"rows": 0.8, "positions": 0.8, "steps": 0.3, "spread": 0.7, "layers": 0.75}
"""About what these show of missing tokens, of a part of a step's tokens and of a wrong gradient."""


class AuditNoise(BaseModel):
    """What the audit sees in one seed's calibration run, by step."""

    noise: list[float]
    steps: list[float]
    spread: list[float]
    flips: list[list[float]]
    witnesses: list[list[float]]
    step_response: list[float]
    row_response: list[float]
    stretch_response: list[float]
    """All tokens', a typical row's, and that of a few neighbouring positions."""


def measure_noise(tally: Tally, layout: Layout) -> AuditNoise:
    lacks, responses = lacks_of(tally, 0)
    flipped, witnesses = flips.shares_of(tally, 0, layout)
    return AuditNoise(
        noise=np.sqrt((lacks**2 * responses).mean(axis=(1, 2))).tolist(),
        steps=np.abs(mean_of(lacks, responses)[:, 0]).tolist(),
        spread=spread_of(lacks, responses)[:, 0].tolist(),
        flips=flipped.tolist(),
        witnesses=witnesses.tolist(),
        step_response=responses.sum((1, 2)).tolist(),
        row_response=np.median(responses.sum(2), axis=1).tolist(),
        stretch_response=np.median(stretches(responses).sum(1), axis=1).tolist(),
    )


def calibrated(noises: Sequence[AuditNoise], dtype: Dtype) -> AuditLimits:
    fewest = _mean(noises, "witnesses")[1:, -1].min(initial=np.inf)
    if dtype == "bfloat16" and fewest < flips.LEAST_WITNESSES:
        raise unjudgeable(
            f"A step has only {fewest:.0f} weights whose rounding bears witness to it, and the "
            f"audit's view of layers is blind with fewer than {flips.LEAST_WITNESSES}. "
            "Use a larger model, fewer steps or float32."
        )
    for view, limit in widest(noises).items():
        if not limit <= CEILINGS[view]:
            raise unjudgeable(
                f"Honest runs differ so much that the audit's view of {view} would need a limit "
                f"of {limit:.2g}, and above {CEILINGS[view]} it can't see missing work. {CALMER}"
            )
    return _limits(noises)


def widest(noises: Sequence[AuditNoise]) -> dict[str, float]:
    """Each view's limit in its noisiest step."""
    limits = _limits(noises)
    rows, positions = (
        lack_limits(np.array(limits.noise), _mean(noises, name)[:, None])
        for name in ("row_response", "stretch_response")
    )
    layers = np.multiply(limits.layers, _mean(noises, "witnesses") >= flips.LEAST_WITNESSES)
    views = rows, positions, np.array(limits.steps), np.array(limits.spread), layers
    return {view: float(own.max()) for view, own in zip(CEILINGS, views, strict=True)}


def _limits(noises: Sequence[AuditNoise]) -> AuditLimits:
    noise, flipped = _mean(noises, "noise"), _mean(noises, "flips")
    chance = STANDARD_ERRORS * noise / np.sqrt(_mean(noises, "step_response"))
    enough = (_ROOM_PER_FLIP * flipped).clip(*_ROOM)
    room = np.minimum((MARGIN - 1) * flipped + FLIP_ALLOWANCE, enough)
    room += flips.standard_error(flipped, _mean(noises, "witnesses"))
    return AuditLimits(
        noise=noise.tolist(),
        steps=np.maximum(MARGIN * _mean(noises, "steps"), chance).clip(_LEAST_STEP_LACK).tolist(),
        spread=(MARGIN * _mean(noises, "spread") + SPREAD_ALLOWANCE).tolist(),
        layers=(flipped + room).tolist(),
    )


def _mean(noises: Sequence[AuditNoise], name: str) -> Doubles:
    """Not the worst seed's, since each figure is already a mean over many tokens or weights."""
    mean: Doubles = np.mean([getattr(noise, name) for noise in noises], axis=0)
    return mean
