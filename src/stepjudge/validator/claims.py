"""What a free host runs next. Each function is one transaction's work."""

import secrets
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.source import Source
from stepjudge.contract.views import HostState, Status
from stepjudge.store.history import source_of
from stepjudge.store.models import HostRecord, Judging, Reference, Season, Submission, TitleMatch
from stepjudge.validator import scoring
from stepjudge.validator.hosts.roster import OUT_OF_SERVICE
from stepjudge.validator.queue import round_so_far, running, verdicts_of, waiting
from stepjudge.validator.seeds import draw_for, seed_of
from stepjudge.validator.standings import crown_of


@dataclass(frozen=True)
class Assignment:
    judging: int
    job_id: str
    submission_id: str
    source: Source
    seed: str
    needs_review: bool


def resume(session: Session, host: int) -> Assignment | None:
    """The judging that this host was given, if it has not reported."""
    judging = session.scalars(running().filter_by(host=host)).first()
    return _assignment(session, judging) if judging else None


def claim(session: Session, season: int, host: int, now: datetime) -> Assignment | None:
    """Start a judging: a title match, or else the submission that has waited longest.

    A host has one judging at a time, and so has a submission.
    """
    free = _free_hosts(session, now)
    if host not in free:
        return None
    judging = _next_in_match(session, session.get_one(Season, season), host, now)
    judging = judging or _next_in_queue(session, season, host, free, now)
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
    for submission in session.scalars(
        due.order_by(Submission.queued_at, Submission.number).limit(len(free))
    ).all():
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


def _next_in_match(session: Session, season: Season, host: int, now: datetime) -> Judging | None:
    if (pairing := crown_of(season).pending_match) is None:
        return None
    rivals = Judging.submission.in_((pairing.challenger, pairing.holder))
    if session.scalars(running().where(rivals)).first():
        return None
    latest = sa.select(TitleMatch).filter_by(**pairing._asdict()).order_by(TitleMatch.id.desc())
    match = session.scalars(latest).first()
    if match is None or (match.host != host and _is_stranded(session, match)):
        match = TitleMatch(**pairing._asdict(), host=host, queued_at=now)
        session.add(match)
        session.flush()
    if match.host != host or match.queued_at > now:
        return None
    played = len(scoring.counted(verdicts_of(session, Judging.title_match == match.id)))
    # Holder, challenger, challenger, holder: a drift of the host favours neither.
    number = match.challenger if played % 4 in (1, 2) else match.holder
    return Judging(
        submission=number,
        round=session.get_one(Submission, number).scored_round,
        title_match=match.id,
        draw=draw_for(session, match.challenger).id,
        run=played // 2,
    )


def _is_stranded(session: Session, match: TitleMatch) -> bool:
    """Its host is lost, or passes its checks and yet keeps failing at this."""
    verdicts = verdicts_of(session, Judging.title_match == match.id)
    faults = len(verdicts) - len(scoring.counted(verdicts))
    host = session.get_one(HostRecord, match.host)
    return faults > scoring.HOST_RETRIES or host.state in OUT_OF_SERVICE


def _assignment(session: Session, judging: Judging) -> Assignment:
    submission = session.get_one(Submission, judging.submission)
    return Assignment(
        judging.id,
        judging.job_id,
        submission.id,
        source_of(session, submission),
        seed_of(session, judging),
        needs_review=judging.title_match is None and submission.review is None,
    )
