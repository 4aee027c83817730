"""Ending timed steps that can no longer reach `min_mfu`, so that they don't hold a host."""

from collections.abc import Iterator
from contextlib import contextmanager

from stepjudge.contract.errors import ErrorCode, SubmissionError
from stepjudge.contract.verdict import Check, Diagnostics
from stepjudge.judge.session import Deadline, Session

_FACTOR, _LEAST_SECONDS = 1.5, 5
"""A near miss runs to its end, so that its miner learns the figure and the checks."""


@contextmanager
def ended_if_too_slow(
    session: Session, mfu_seconds: float, min_mfu: float | None, notes: Diagnostics
) -> Iterator[None]:
    """`mfu_seconds` is any run's MFU times its seconds."""
    needed = mfu_seconds / min_mfu if min_mfu else float("inf")
    allowed = max(_FACTOR * needed, needed + _LEAST_SECONDS)
    if not min_mfu or notes.mode not in ("score", "audit") or allowed >= session.deadline.left():
        yield
        return
    session.deadline = Deadline(allowed, "what min_mfu allows")
    try:
        yield
    except SubmissionError as failure:
        if failure.code != ErrorCode.timeout:
            raise
        best = mfu_seconds / allowed
        notes.checks.append(Check(name="min_mfu", value=best, limit=min_mfu, at_least=True))
        raise ErrorCode.insufficient_mfu(
            f"The timed steps were ended after {allowed:.1f} s, with an MFU below {best:.3g}%. To "
            f"reach this benchmark's {min_mfu:g}%, they must take at most {needed:.3g} s. "
            "With --profile they run to their end."
        ) from None
