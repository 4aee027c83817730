"""From a submission's verdicts to its outcome. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from statistics import median_low

from stepjudge.contract.errors import ErrorCode, Owner, kind_of
from stepjudge.contract.verdict import Verdict
from stepjudge.contract.views import Status
from stepjudge.hparams.settings import Hparams

HOST_RETRIES = 3


@dataclass(frozen=True)
class Outcome:
    status: Status
    cause: Verdict | None = None
    score: float | None = None
    spread: float | None = None
    runs: int = 0


def counted(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """The runs that say something about the submission. The host's faults don't."""
    return [verdict for verdict in verdicts if verdict.fault in (None, Owner.SUBMISSION)]


def rejects(verdict: Verdict) -> bool:
    """A wrong result is never excused, however many runs are right."""
    kind = kind_of(verdict.error_code)
    return verdict.fault is Owner.SUBMISSION and kind is not None and kind.rejects


def decide(verdicts: Sequence[Verdict], rules: Hparams) -> Outcome | None:
    """None while more runs are needed."""
    runs = counted(verdicts)
    if wrong := next(filter(rejects, runs), None):
        started = bool(wrong.diagnostics.strategy)  # It is read by the static check.
        return Outcome(Status.FAILED_EVALUATION if started else Status.FAILED_VALIDATION, wrong)
    if len(verdicts) - len(runs) > HOST_RETRIES:
        return Outcome(Status.ERROR, verdicts[-1])
    # A timeout holds a host too long to repeat, so the runs that are left count as crashes.
    missing = max(0, rules.evaluation_runs - len(runs))
    if missing and not any(run.error_code == ErrorCode.timeout for run in runs):
        return None
    scores = [run.mfu for run in runs if run.success]
    crashes = len(runs) + missing - len(scores)
    if not scores or len(scores) / (len(scores) + crashes) < rules.min_success_rate:
        return Outcome(Status.FAILED_EVALUATION, next(run for run in runs if not run.success))
    score = median_low([0.0] * crashes + scores)  # Or a file would crash whenever it is slow.
    spread = (max(scores) - min(scores)) / min(scores) if len(scores) > 1 else None
    return Outcome(Status.FINISHED, None, score, spread, len(scores))


def back_off(verdicts: Sequence[Verdict], rules: Hparams) -> timedelta:
    """The wait after the host's latest fault among these."""
    faults = min(len(verdicts) - len(counted(verdicts)), HOST_RETRIES)
    return timedelta(seconds=rules.retry_seconds * 4 ** (faults - 1))


def public_error(verdict: Verdict) -> str | None:
    """The judge's own words only. A crash's text is the submission's, and a fault's the host's."""
    if verdict.success:
        return None
    if verdict.fault is not Owner.SUBMISSION:
        return f"{verdict.error_code}: the validator failed, through no fault of the submission."
    if any(not check.passed for check in verdict.diagnostics.checks):
        return f"{verdict.error_code}: {verdict.error}"
    return f"{verdict.error_code}: its miner can see the details with `stepjudge status`."
