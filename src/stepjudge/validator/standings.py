"""The current season, and what a change to one submission does to its leaderboard and crown."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.hparams.file import parse_hparams
from stepjudge.hparams.settings import Hparams
from stepjudge.store.models import Season, Submission
from stepjudge.validator import crown

HEARTBEAT_SECONDS = 10


def current_season(session: Session) -> Season | None:
    return session.scalars(sa.select(Season).order_by(Season.opened_at.desc()).limit(1)).first()


def rules_of(season: Season) -> Hparams:
    return parse_hparams(season.hparams, f"season {season.number}")


def update_standing(session: Session, submission: Submission, now: datetime) -> None:
    """Call it after any change to a submission's score, hold or disqualification."""
    season, before = session.get_one(Season, submission.season), submission.ranked_score
    barred = submission.held is not None or submission.disqualified is not None
    submission.updated_at, submission.ranked_score = now, None if barred else submission.score
    reign = crown.reign_of(session, season)
    if before is None:
        crown.reinstate(session, submission, rules_of(season), now)
    elif reign and reign.holder is submission and (submission.ranked_score or 0) < before:
        crown.reconsider(session, reign)
    update_crown(session, season, now)


def update_crown(session: Session, season: Season, now: datetime) -> None:
    crown.settle(session, season, rules_of(season), now)
