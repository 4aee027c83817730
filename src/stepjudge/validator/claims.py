"""What a free host runs next. Each function is one transaction's work."""

import secrets
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.source import Source
from stepjudge.contract.views import HostState, Status
from stepjudge.protocol.messages import Mode
from stepjudge.store.history import source_of
from stepjudge.store.models import HostRecord, Judging, Reference, Season, Submission
from stepjudge.validator import scoring, title_matches
from stepjudge.validator.judgings import round_so_far, running
from stepjudge.validator.pauses import pause_of
from stepjudge.validator.seeds import draw_for, seed_of
from stepjudge.validator.turns import ORDER, waiting


@dataclass(frozen=True)
class Assignment:
    judging: int
    job_id: str
    submission_id: str
    source: Source
    seed: str
    mode: Mode
    needs_review: bool


def resume(session: Session, host: int) -> Assignment | None:
    """The judging that this host was given, if it has not reported."""
    judging = session.scalars(running().filter_by(host=host)).first()
    return _assignment(session, judging) if judging else None


def claim(session: Session, season: int, host: int, now: datetime) -> Assignment | None:
    """Start a judging: a title match, or else the submission whose turn it is.

    A host has one judging at a time, and so has a submission.
    """
    free = _free_hosts(session, now)
    if host not in free or pause_of(session):
        return None
    current = session.get_one(Season, season)
    sources = [
        partial(title_matches.next_run, session, current, host, now),
        partial(_next_in_queue, session, season, host, free, now),
    ]
    if current.challenger and title_matches.was_cut_short(session, host):
        sources.reverse()  # If the match brought the daemon down, it must not block the queue.
    judging = sources[0]() or sources[1]()
    if judging is None:
        return None
    judging.host, judging.job_id = host, secrets.token_hex(16)
    judging.state, judging.started_at = "running", now
    session.add(judging)
    session.flush()
    return _assignment(session, judging)


def _free_hosts(session: Session, now: datetime) -> set[int]:
    idle = sa.select(HostRecord.id).where(
        HostRecord.state == HostState.IDLE,
        sa.or_(HostRecord.check_due_at.is_(None), HostRecord.check_due_at > now),
        HostRecord.id.not_in(running().with_only_columns(Judging.host)),
    )
    return set(session.scalars(idle))


def _next_in_queue(
    session: Session, season: int, host: int, free: set[int], now: datetime
) -> Judging | None:
    """A run is left to another free host if only that one has its reference."""
    due = waiting(season).where(
        Submission.queued_at <= now,
        Submission.number.not_in(running().with_only_columns(Judging.submission)),
    )
    others = free - {host}
    for submission in session.scalars(due.order_by(*ORDER).limit(len(free))).all():
        draw = draw_for(session, submission.number)
        run = len(scoring.counted(round_so_far(session, submission)))
        same = {"draw": draw.id, "run": run, "replicas": submission.strategy["dp_size"]}
        holders = set(session.scalars(sa.select(Reference.host).filter_by(**same)))
        if host not in holders and holders & others:
            others.remove(min(holders & others))
            continue
        submission.status, submission.updated_at = Status.EVALUATING, now
        if submission.waited_seconds is None:
            submission.waited_seconds = (now - submission.created_at).total_seconds()
        return Judging(submission=submission.number, round=submission.round, draw=draw.id, run=run)
    return None


def _assignment(session: Session, judging: Judging) -> Assignment:
    submission = session.get_one(Submission, judging.submission)
    return Assignment(
        judging.id,
        judging.job_id,
        submission.id,
        source_of(session, submission),
        seed_of(session, judging),
        "audit" if judging.audit else "score",
        needs_review=judging.title_match is None and submission.review is None,
    )
