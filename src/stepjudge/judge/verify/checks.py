"""The checks, each a value beside its limit."""

from collections.abc import Sequence

import numpy as np

from stepjudge.contract.limits import Limits
from stepjudge.contract.verdict import Check
from stepjudge.hparams.settings import Mfu, Verification
from stepjudge.judge.verify.measure import Doubles, Errors
from stepjudge.judge.verify.reader import Result
from stepjudge.protocol.messages import Layout


def check_tokens(reported: int, expected: int) -> Check:
    subject = f"{reported:,} of {expected:,}"
    return Check(name="tokens", value=abs(reported - expected), limit=0, subject=subject)


def check_finite(result: Result) -> Check:
    first = next(iter(result.non_finite), None)
    return Check(name="finite", value=sum(result.non_finite.values()), limit=0, subject=first)


def check_training(errors: Errors, limits: Limits, layout: Layout) -> list[Check]:
    """Weights first: wrong weights also give wrong logits, and the first failure names the code."""
    step = int(np.abs(errors.steps).argmax())
    return [
        Check(name="update", value=errors.update, limit=limits.update),
        Check(
            name="steps",
            value=abs(errors.steps[step]),
            limit=limits.steps,
            subject=f"step {step + 1}",
        ),
        _worst_tensor("tensor", errors.tensors, limits.tensors, layout),
        _worst_tensor("copies", errors.copies, limits.tensors, layout),
        Check(name="logits", value=errors.logits, limit=limits.logits),
        Check(name="loss", value=errors.loss, limit=limits.loss),
    ]


def check_crusades(errors: Errors, named: Verification) -> list[Check]:
    """Crusades' thresholds, where the hparams name them."""
    checks = []
    if (limit := named.max_loss_difference) is not None:
        checks.append(Check(name="loss_difference", value=errors.loss, limit=limit))
    if (limit := named.min_params_changed_ratio) is not None:
        checks.append(
            Check(name="params_changed", value=errors.changed, limit=limit, at_least=True)
        )
    if (limit := named.weight_relative_error_max) is not None:
        checks.append(Check(name="weight_error", value=errors.weight_error, limit=limit))
    return checks


def check_mfu(mfu: float, named: Mfu) -> list[Check]:
    checks = []
    if named.min_mfu is not None:
        checks.append(Check(name="min_mfu", value=mfu, limit=named.min_mfu, at_least=True))
    if named.max_plausible_mfu is not None:
        checks.append(Check(name="max_mfu", value=mfu, limit=named.max_plausible_mfu))
    return checks


def _worst_tensor(name: str, values: Doubles, limits: Sequence[float], layout: Layout) -> Check:
    worst = int(np.divide(values, limits).argmax())
    subject = layout.weights[worst].name if values[worst] else None
    return Check(name=name, value=values[worst], limit=limits[worst], subject=subject)
