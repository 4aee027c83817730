"""The audit's limits, from its view of honest runs. Over its ceiling, a view would be blind."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from stepjudge.contract.limits import AuditLimits
from stepjudge.judge.audit.views import (
    LEAST_WITNESSES,
    lack_limits,
    lacks_of,
    spread_of,
    stretches,
    witnesses_of,
)
from stepjudge.judge.verify.limits import CALMER, MARGIN, unjudgeable
from stepjudge.judge.verify.measure import Doubles
from stepjudge.protocol.messages import Layout
from stepjudge.protocol.tally import Tally

SPREAD_ALLOWANCE = 0.03
FLIP_ALLOWANCE = 0.02
"""Beyond the calibration run's rounding, for gradients that cross the link in fp8 or int8."""
_MODEL_MARGIN, _MODEL_ALLOWANCE = 2, 0.035
"""The whole model's share of flips hardly varies, so in a deep model it needs less room."""
CEILINGS = {"rows": 0.8, "positions": 0.8, "spread": 0.7, "layers": 0.75}
"""About what these show of missing tokens, of half a step's tokens and of a wrong gradient."""


class AuditNoise(BaseModel):
    """What the audit sees in one seed's calibration run, by step."""

    noise: list[float]
    spread: list[float]
    flips: list[list[float]]
    witnesses: list[list[float]]
    row_response: list[float]
    stretch_response: list[float]
    """A typical row's, and that of a few neighbouring positions."""


def measure_noise(tally: Tally, layout: Layout) -> AuditNoise:
    lacks, responses = lacks_of(tally, 0)
    flipped, witnesses = witnesses_of(tally, 0, layout)
    return AuditNoise(
        noise=np.sqrt((lacks**2 * responses).mean(axis=(1, 2))).tolist(),
        spread=spread_of(lacks, responses)[:, 0].tolist(),
        flips=(flipped / np.maximum(witnesses, 1)).tolist(),
        witnesses=witnesses.tolist(),
        row_response=np.median(responses.sum(2), axis=1).tolist(),
        stretch_response=np.median(stretches(responses).sum(1), axis=1).tolist(),
    )


def calibrated(noises: Sequence[AuditNoise]) -> AuditLimits:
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
    layers = np.multiply(limits.layers, _mean(noises, "witnesses") >= LEAST_WITNESSES)
    spread = np.array(limits.spread)
    views = {"rows": rows, "positions": positions, "spread": spread, "layers": layers}
    return {view: float(own.max()) for view, own in views.items()}


def _limits(noises: Sequence[AuditNoise]) -> AuditLimits:
    flips = _mean(noises, "flips")
    # A layer's counts are rough, so it gets the model's rate if that is higher.
    layers = MARGIN * np.maximum(flips, flips[:, -1:]) + FLIP_ALLOWANCE
    layers[:, -1] = np.minimum(layers[:, -1], _MODEL_MARGIN * flips[:, -1] + _MODEL_ALLOWANCE)
    return AuditLimits(
        noise=_mean(noises, "noise").tolist(),
        spread=(MARGIN * _mean(noises, "spread") + SPREAD_ALLOWANCE).tolist(),
        layers=layers.tolist(),
    )


def _mean(noises: Sequence[AuditNoise], name: str) -> Doubles:
    """Not the worst seed's, since each figure is already a mean over many tokens or weights."""
    mean: Doubles = np.mean([getattr(noise, name) for noise in noises], axis=0)
    return mean
