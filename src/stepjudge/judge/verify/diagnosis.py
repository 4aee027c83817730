"""Saying what a failed check saw. Nothing here changes a verdict, only its words."""

from collections.abc import Callable, Sequence

import numpy as np

from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.contract.verdict import Check
from stepjudge.judge.handover import list_names
from stepjudge.judge.verify.causes import Evidence, loss_cause, weights_cause
from stepjudge.judge.verify.measure import model_norm, tensor_norms

_WEIGHTS = (ErrorCode.weight_mismatch, "The weights' update differs from the reference's.")
_EXPLAIN = "`stepjudge run --explain` finds the first step and module that differ."
_PLAIN = (ErrorCode.token_count_mismatch, ErrorCode.insufficient_mfu, ErrorCode.implausible_mfu)
_MEANINGS = {
    "tokens": (
        ErrorCode.token_count_mismatch,
        "total_tokens must be batch × seq × steps, for one replica.",
    ),
    "finite": (ErrorCode.non_finite_result, "The result holds NaN or infinite values."),
    "update": _WEIGHTS,
    "steps": _WEIGHTS,
    "tensor": _WEIGHTS,
    "copies": _WEIGHTS,
    "weight_error": _WEIGHTS,
    "logits": (
        ErrorCode.logits_mismatch,
        "final_logits must end with the last row of replica 0's last batch, as the model gave it "
        "just before or after the last update.",
    ),
    "loss": (
        ErrorCode.loss_mismatch,
        "final_loss must be the last step's mean loss, over some of replica 0's last rows or over "
        "all replicas.",
    ),
    "loss_difference": (ErrorCode.loss_mismatch, "final_loss is too far from the reference's."),
    "params_changed": (ErrorCode.insufficient_params_changed, "Too few of the weights changed."),
    "min_mfu": (
        ErrorCode.insufficient_mfu,
        "The work is right, but slower than this benchmark allows.",
    ),
    "max_mfu": (
        ErrorCode.implausible_mfu,
        "The work is right, but faster than this benchmark believes.",
    ),
}


def reject_failed(checks: Sequence[Check], evidence: Evidence | None = None) -> None:
    """Raise for the first check that failed."""
    if check := next((check for check in checks if not check.passed), None):
        code, meaning = _MEANINGS[check.name]
        cause, seen = None, [meaning]
        if evidence and code == ErrorCode.weight_mismatch:
            cause, seen = _wrong_weights(evidence, meaning)
        elif evidence and code == ErrorCode.loss_mismatch:
            cause = _guessed(loss_cause, evidence)
        subject = f" ({check.subject})" if check.subject else ""
        figures = f"The {check.name} check gave {check.value:.3g}{subject}; the limit is "
        message = " ".join([*seen, f"{figures}{check.limit:.3g}."])
        if cause:
            raise code(f"{message}\nLikely cause: {cause}", likely_cause=cause)
        raise code(message)


def is_accounted_for(failure: Failure) -> bool:
    """Whether its message says all there is to say, so that a warning beside it would mislead."""
    return failure.code in _PLAIN or "likely_cause" in failure.details


def _guessed(guess: Callable[[Evidence], str | None], e: Evidence) -> str | None:
    """A fit to hostile numbers may fail, and that must not turn a rejection into a host's fault."""
    try:
        return guess(e)
    except Exception:
        return None


def _wrong_weights(e: Evidence, meaning: str) -> tuple[str | None, list[str]]:
    """The likely cause, and what was seen."""
    if whole := _untrained(e) or _master_weights(e):
        return None, [whole]
    if (optimizer := e.hparams.optimizer).name == "sgd":
        once = ", which rounds a weight once in each step" * (e.hparams.dtype == "bfloat16")
        meaning += f" This benchmark trains with torch.optim.SGD({optimizer.arguments}){once}."
    frozen, skipped = _frozen(e), _skipped(e)
    # A skipped step would be fitted as a learning rate of zero. Only in the first step can a fit
    # tell it from a schedule, whose warm-up looks the same otherwise.
    settled = frozen or (skipped and e.errors.steps.argmin() > 0)
    # Copies may differ because of the cause, as when each rank clips by its own norm.
    if not settled and (cause := _guessed(weights_cause, e) or _guessed(loss_cause, e)):
        return cause, [meaning]
    seen = [text for text in (_copies(e), frozen or skipped) if text]
    return None, seen or [meaning, _worst(e), _EXPLAIN]


def _worst(e: Evidence) -> str:
    excess, weights = e.errors.tensors / e.limits.tensors, e.sample.layout.weights
    named = ", ".join(
        f"{weights[index].name} ({100 * e.errors.tensors[index]:.3g}%)"
        for index in np.argsort(-excess)[:3]
    )
    over = np.count_nonzero(excess > 1)
    return f"The worst tensors are {named}, and {over} of {len(weights)} are over their limit."


def _untrained(e: Evidence) -> str | None:
    if np.array_equal(e.result.weights, e.reference.weights[0]):
        return "The weights never moved: final_state is the model that the file was given."
    return None


def _frozen(e: Evidence) -> str | None:
    initial = e.reference.weights[0]
    moved = tensor_norms(e.result.weights.astype(np.float64) - initial, e.sample)
    expected = tensor_norms(e.reference.weights[-1] - initial, e.sample)
    frozen = np.flatnonzero((moved == 0) & (e.errors.tensors > e.limits.tensors))
    names = [e.sample.layout.weights[i].name for i in sorted(frozen, key=lambda i: -expected[i])]
    return f"{list_names(names)} never moved." if names else None


def _copies(e: Evidence) -> str | None:
    excess = e.errors.copies / e.limits.tensors
    if excess.max() <= 1:
        return None
    weight = e.sample.layout.weights[int(excess.argmax())]
    ranks = ", ".join(map(str, sorted(set(e.result.holders[weight.name]))))
    if len(weight.names) > 1:
        return (
            f"The copies of the tied embedding differ ({' and '.join(weight.names)}, from ranks "
            f"{ranks}). Sum their gradients before each step."
        )
    return f"The copies of {weight.name} on ranks {ranks} differ. Reduce its gradient over them."


def _skipped(e: Evidence) -> str | None:
    """One step's update is mostly missing, and the others' mostly are not."""
    step = int(e.errors.steps.argmin())
    depth = -e.errors.steps[step]
    typical = np.quantile(np.abs(e.errors.steps), 0.5, method="lower")
    if depth > max(0.5, 3 * typical) and _fit_explains(e):
        return f"The work around step {step + 1} of {len(e.errors.steps)} looks skipped."
    return None


def _fit_explains(e: Evidence) -> bool:
    """Whether the steps' updates account for most of the error, or for all but rounding.

    Wrong gradients in every step can give one large coefficient too, but leave most unexplained.
    """
    weights = e.reference.weights
    rest = e.result.weights.astype(np.float64) - weights[-1]
    for step, coefficient in enumerate(e.errors.steps):
        rest -= coefficient * (weights[step + 1] - weights[step])
    unexplained = model_norm(rest, e.sample) / model_norm(weights[-1] - weights[0], e.sample)
    return unexplained <= max(0.75 * e.errors.update, e.limits.update)


def _master_weights(e: Evidence) -> str | None:
    """In bfloat16 a large weight's update rounds away. A wider copy lets the updates add up."""
    if e.hparams.dtype != "bfloat16" or e.errors.update > 1:
        return None
    initial, final = e.reference.weights[0], e.reference.weights[-1]
    residual = e.result.weights.astype(np.float64) - final
    stuck = model_norm(residual * (initial == final), e.sample)
    if stuck > (0.3 if e.result.wider_dtype else 0.5) * model_norm(residual, e.sample):
        return (
            "This looks like fp32 master weights: weights moved whose updates round away in "
            "bfloat16. Parameters and optimizer state must stay in the benchmark's dtype."
        )
    return None
