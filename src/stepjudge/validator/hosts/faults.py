"""What a host's runs since its last check say about it, and what is owed if it fails the next."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.errors import ConfigError, Kind, Owner, kind_of
from stepjudge.contract.verdict import Verdict
from stepjudge.contract.views import WAITING, Status
from stepjudge.store.models import HostRecord, Judging, Submission, TitleMatch
from stepjudge.validator import admin, scoring, title_matches
from stepjudge.validator.seeds import draw_anew

_STREAK = 3


def has_faulted(session: Session, host: int) -> bool:
    """Whether its latest run ended in a fault of its own."""
    return next((not scoring.counted([verdict]) for _, verdict in _unchecked(session, host)), False)


def may_be_to_blame(session: Session, host: int) -> bool:
    """A host with a failing GPU blames the files, so it would never be doubted for a fault."""
    failed = set()
    for judging, verdict in _unchecked(session, host):
        if verdict.success:
            break
        failed.add(judging.submission)
        if (
            judging.title_match is not None or len(failed) >= _STREAK
        ):  # A title match's files have passed.
            return True
    return False


def rejudge_failed(session: Session, host: int, now: datetime, *, miscomputes: bool) -> list[str]:
    """Start over the rounds and title matches in which it failed a file. Returns the rounds' files.

    Only a host that miscomputes excuses a wrong result.
    """
    if miscomputes:
        draw_anew(session)  # It may have cached wrong references for the present seeds.
    requeued = []
    for judging, verdict in reversed(list(_unchecked(session, host))):
        mishap = kind_of(verdict.error_code) in (Kind.CRASH, Kind.TOO_SLOW)  # A host can cause it.
        if verdict.fault is not Owner.SUBMISSION or not (mishap or miscomputes):
            continue
        submission = session.get_one(Submission, judging.submission)
        if judging.title_match is not None and mishap:
            title_matches.replay(session, session.get_one(TitleMatch, judging.title_match), now)
        elif submission.round == judging.round and _restart(session, submission, verdict):
            requeued.append(submission.id)
    return requeued


def _restart(session: Session, submission: Submission, verdict: Verdict) -> bool:
    if submission.status in WAITING:
        submission.round += 1
        return True
    cause, finished = submission.error_code, submission.status == Status.FINISHED
    if finished or cause == verdict.error_code or kind_of(cause) is Kind.CRASH:
        with suppress(ConfigError):  # It is of an earlier season.
            admin.rejudge(session, submission.id)
            return True
    return False


def _unchecked(session: Session, host: int) -> Iterator[tuple[Judging, Verdict]]:
    """Latest first."""
    if (since := session.get_one(HostRecord, host).checked_at) is not None:
        done = sa.select(Judging).filter_by(state="done", host=host).where(Judging.ended_at > since)
        for judging in session.scalars(done.order_by(Judging.id.desc())).all():
            yield judging, Verdict.model_validate(judging.verdict)
