"""Opening the season that this host judges."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.views import WAITING, Status
from stepjudge.hparams.settings import Hparams
from stepjudge.store.models import Season, Submission
from stepjudge.validator.standings import update_crown


def open_season(session: Session, key: str, hparams: Hparams, now: datetime) -> Season:
    """A known key resumes its season. Whatever still waits in another season comes along."""
    season = session.scalars(sa.select(Season).filter_by(key=key)).first() or Season(key=key)
    season.hparams = hparams.model_dump(mode="json", exclude={"storage", "review"})
    season.opened_at = season.heartbeat_at = now
    session.add(season)
    session.flush()
    stranded = sa.select(Submission).where(
        Submission.season != season.number, Submission.status.in_(WAITING)
    )
    for submission in session.scalars(stranded.order_by(Submission.number)).all():
        if submission.score is not None:
            submission.status = Status.FINISHED  # A rejudging can't finish. Its score stands.
        else:
            _move(session, submission, season)
    update_crown(session, season, now)
    return season


def _move(session: Session, submission: Submission, season: Season) -> None:
    twin = sa.select(Submission.number).filter_by(
        season=season.number, tree_hash=submission.tree_hash
    )
    if session.scalars(twin).first():
        submission.tree_hash = None
    # Counts are read from positions, so the season that it leaves must have no gap.
    later = (Submission.season == submission.season, Submission.position > submission.position)
    session.execute(sa.update(Submission).where(*later).values(position=Submission.position - 1))
    session.get_one(Season, submission.season).submissions -= 1
    season.submissions += 1
    submission.season, submission.position = season.number, season.submissions
    submission.round += 1  # Its runs so far were on another benchmark.
    submission.status = Status.PENDING
