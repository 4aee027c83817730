"""The queue's order. Miners take turns: each turn has at most one file of each."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.views import WAITING, Status
from stepjudge.store.models import Miner, Submission

ORDER = Submission.turn, Submission.queued_at, Submission.number


def waiting(season: int) -> sa.Select[Submission]:
    return sa.select(Submission).where(
        Submission.season == season,
        Submission.status.in_(WAITING),
        Submission.disqualified.is_(None),
    )


def enqueue(session: Session, submission: Submission, now: datetime) -> None:
    """In the present turn, unless its miner has had a file in that one."""
    others = waiting(submission.season).where(Submission.id != submission.id)
    present = session.scalar(others.with_only_columns(sa.func.min(Submission.turn)))
    if present is None:  # Nobody waits, so nobody is owed a turn.
        present = (session.scalar(sa.select(sa.func.max(Miner.turn))) or 0) + 1
    miner = session.get_one(Miner, submission.miner_uid)
    submission.turn = miner.turn = max(present, miner.turn + 1)
    submission.queued_at = now


def position_of(session: Session, submission: Submission) -> int | None:
    """1 is next."""
    if submission.status != Status.PENDING or submission.disqualified is not None:
        return None
    sooner = sa.and_(
        Submission.turn == submission.turn, Submission.queued_at <= submission.queued_at
    )
    ahead = waiting(submission.season).where(
        Submission.status == Status.PENDING, sa.or_(Submission.turn < submission.turn, sooner)
    )
    return session.scalar(ahead.with_only_columns(sa.func.count(Submission.number)))
