"""What a host's runs since its last check say about it, and what is owed if it fails the next."""

from collections.abc import Iterator
from contextlib import suppress

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.errors import ConfigError
from stepjudge.contract.verdict import Verdict
from stepjudge.contract.views import Status
from stepjudge.store.models import Host, Judging, Submission
from stepjudge.validator import admin, scoring

_STREAK = 3
_TIMING = ("insufficient_mfu", "implausible_mfu")


def has_faulted(session: Session, host: int) -> bool:
    """Whether its latest run ended in a fault of its own."""
    return next((not scoring.counted([verdict]) for _, verdict in _unchecked(session, host)), False)


def fails_everyone(session: Session, host: int) -> bool:
    """A host with a failing GPU blames the files, so it would never be doubted for a fault."""
    failed = set()
    for judging, verdict in _unchecked(session, host):
        if verdict.success:
            break
        failed.add(judging.submission)
    return len(failed) >= _STREAK


def make_amends(session: Session, host: int, *, miscomputes: bool) -> list[str]:
    """Queue again what it has rejected, and return the ids.

    A host that is only slow, or otherwise unlike the season's, excuses no wrong result.
    """
    requeued = []
    for judging, verdict in reversed(list(_unchecked(session, host))):
        submission = session.get_one(Submission, judging.submission)
        rejected = (submission.status, submission.round) == (
            Status.FAILED_EVALUATION,
            judging.round,
        )
        wrong = scoring.rejects(verdict) and verdict.error_code not in _TIMING
        if rejected and verdict.error_code == submission.error_code and (miscomputes or not wrong):
            with suppress(ConfigError):  # It is of an earlier season.
                admin.rejudge(session, submission.id)
                requeued.append(submission.id)
    return requeued


def _unchecked(session: Session, host: int) -> Iterator[tuple[Judging, Verdict]]:
    """Latest first."""
    if (since := session.get_one(Host, host).checked_at) is not None:
        done = sa.select(Judging).filter_by(state="done", host=host).where(Judging.ended_at > since)
        for judging in session.scalars(done.order_by(Judging.id.desc())).all():
            yield judging, Verdict.model_validate(judging.verdict)
