"""What a clock that was set back leaves in the future, where nothing should be waiting."""

import logging
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.views import WAITING, HostState
from stepjudge.store.models import HostRecord, Judging, Miner, Stage, Submission, TitleMatch

_WORTH_A_WARNING = timedelta(minutes=1)  # The API's machine may be a little ahead.


def catch_up(session: Session, season: int, now: datetime) -> None:
    """Whatever was put off until such a time is due now."""
    ahead = [
        *_mend_queue(session, season, now),
        *_mend_matches(session, now),
        *_mend_hosts(session, now),
        *_mend_waits(session, now),
    ]
    if (error := max(ahead, default=now) - now) > _WORTH_A_WARNING:
        logging.getLogger("stepjudge").warning(
            "The database has times up to %s ahead of this clock. Was it set back?",
            timedelta(seconds=round(error.total_seconds())),
        )


def _mend_queue(session: Session, season: int, now: datetime) -> list[datetime]:
    later = sa.select(Submission).where(
        Submission.season == season, Submission.status.in_(WAITING), Submission.queued_at > now
    )
    files = [
        file
        for file in session.scalars(later.order_by(Submission.queued_at.desc())).all()
        if file.updated_at > now or not _backs_off(session, Judging.submission == file.number, now)
    ]
    times = [file.queued_at for file in files]
    for place, file in enumerate(files):  # They keep their order.
        file.queued_at = file.updated_at = now - timedelta(microseconds=place)
    return times


def _mend_matches(session: Session, now: datetime) -> list[datetime]:
    open_ones = TitleMatch.stage.in_((Stage.PAIRS, Stage.AUDIT)), TitleMatch.queued_at > now
    times = []
    for match in session.scalars(sa.select(TitleMatch).where(*open_ones)).all():
        if not _backs_off(session, Judging.title_match == match.id, now):
            times.append(match.queued_at)
            match.queued_at = now
    return times


def _backs_off(session: Session, own: sa.ColumnElement[bool], now: datetime) -> bool:
    """The one good reason to wait is the host's fault in the latest run, which must be past."""
    latest = session.scalars(sa.select(Judging).where(own).order_by(Judging.id.desc())).first()
    if not (latest and latest.verdict and latest.ended_at):
        return False
    return latest.verdict["fault"] not in (None, "submission") and latest.ended_at <= now


def _mend_hosts(session: Session, now: datetime) -> list[datetime]:
    unchecked = HostRecord.state.in_((HostState.CHECKING, HostState.OFFLINE))
    wrong = HostRecord.check_due_at > now, sa.or_(unchecked, HostRecord.checked_at > now)
    times = []
    for host in session.scalars(sa.select(HostRecord).where(*wrong)):
        times.append(host.checked_at or now)
        host.check_due_at = now
    return times


def _mend_waits(session: Session, now: datetime) -> list[datetime]:
    """A miner's wait starts over, since nobody knows how much of it has passed."""
    times = []
    for miner in session.scalars(sa.select(Miner).where(Miner.submitted_at > now)):
        times.append(miner.submitted_at or now)
        miner.submitted_at = now
    return times
