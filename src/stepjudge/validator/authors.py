"""Code belongs to whoever sent it first, in any season. Its author may enter it once in each."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.errors import ErrorCode
from stepjudge.store.models import Submission


def refuse_copy(
    session: Session, season: int, miner_uid: int, same: sa.ColumnElement[bool]
) -> None:
    """`same` finds the submissions that have this code."""
    if _author(session, same) not in (None, miner_uid):
        raise ErrorCode.duplicate(
            "This code was already submitted by another miner. "
            "Comments and layout don't count: change the code, and submit it again.",
            submission_id=None,
        )
    if twin := _entry(session, season, same):
        raise ErrorCode.duplicate(
            f"This code was already submitted in this season, as {twin}. "
            "Comments and layout don't count: change the code, and submit it again.",
            submission_id=twin,
        )


def reserve(session: Session, submission: Submission) -> str | None:
    """Make it the season's entry of its code, if it may be. Returns the id of another that is."""
    same = Submission.syntax_hash == submission.syntax_hash
    if submission.tree_hash or not submission.syntax_hash:
        return None
    if twin := _entry(session, submission.season, same):
        return twin
    if _author(session, same) == submission.miner_uid:  # Schema 0002 let copies into new seasons.
        submission.tree_hash = submission.syntax_hash
    return None


def _author(session: Session, same: sa.ColumnElement[bool]) -> int | None:
    trees = sa.select(Submission.syntax_hash).where(same).correlate(None)
    numbers = sa.union(
        sa.select(Submission.number).where(same),
        sa.select(Submission.number).where(Submission.syntax_hash.in_(trees)),
    )
    first = min(session.scalars(numbers), default=None)
    return None if first is None else session.get_one(Submission, first).miner_uid


def _entry(session: Session, season: int, same: sa.ColumnElement[bool]) -> str | None:
    entries = sa.select(Submission.id).filter_by(season=season)
    return session.scalar(entries.where(same, Submission.tree_hash.is_not(None)))
