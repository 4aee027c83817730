"""Keeping a season's stored crown equal to what its history says."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.hparams.file import parse_hparams
from stepjudge.hparams.settings import Hparams
from stepjudge.store.models import Season, Submission, TitleMatch
from stepjudge.validator.crown import Contender, Crown, Pairing, decide_crown

HEARTBEAT_SECONDS = 10


def current_season(session: Session) -> Season | None:
    return session.scalars(sa.select(Season).order_by(Season.opened_at.desc()).limit(1)).first()


def rules_of(season: Season) -> Hparams:
    return parse_hparams(season.hparams, f"season {season.number}")


def crown_of(season: Season) -> Crown:
    return Crown.model_validate(season.crown)


def update_standing(session: Session, submission: Submission, now: datetime) -> None:
    """Call it after any change to a submission's score, hold or disqualification."""
    submission.updated_at = now
    barred = submission.held is not None or submission.disqualified is not None
    submission.ranked_score = None if barred else submission.score
    update_crown(session, session.get_one(Season, submission.season))


def update_crown(session: Session, season: Season) -> None:
    score = (Submission.scored_round, Submission.ranked_score, Submission.spread)
    history = session.execute(
        sa.select(Submission.number, *score, Submission.created_at, Submission.scored_host)
        .where(Submission.season == season.number, Submission.ranked_score.is_not(None))
        .order_by(Submission.number)
    ).all()
    results = {
        Pairing(match.challenger, match.challenger_round, match.holder, match.holder_round): (
            match.challenger_score,
            match.holder_score,
        )
        for match in session.scalars(sa.select(TitleMatch))
        if match.challenger_score is not None and match.holder_score is not None
    }
    crown = decide_crown(map(Contender._make, history), results, rules_of(season))
    season.crown = crown.model_dump(mode="json")
