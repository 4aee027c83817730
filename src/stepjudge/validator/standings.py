"""Keeping a season's stored crown equal to what its history says."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.hparams.file import parse_hparams
from stepjudge.hparams.settings import Hparams
from stepjudge.store.models import Duel, Season, Submission
from stepjudge.validator.crown import Contender, Crown, Match, decide_crown

HEARTBEAT_SECONDS = 10


def current_season(session: Session) -> Season | None:
    return session.scalars(sa.select(Season).order_by(Season.opened_at.desc()).limit(1)).first()


def rules_of(season: Season) -> Hparams:
    return parse_hparams(season.hparams, f"season {season.number}")


def crown_of(season: Season) -> Crown:
    return Crown.model_validate(season.crown)


def restand(session: Session, submission: Submission, now: datetime) -> None:
    """Call it after any change to a submission's score, hold or disqualification."""
    submission.updated_at = now
    barred = submission.held is not None or submission.disqualified is not None
    submission.ranked_score = None if barred else submission.score
    recrown(session, session.get_one(Season, submission.season))


def recrown(session: Session, season: Season) -> None:
    score = (Submission.scored_round, Submission.ranked_score, Submission.spread)
    history = session.execute(
        sa.select(Submission.number, *score, Submission.created_at, Submission.scored_host)
        .where(Submission.season == season.number, Submission.ranked_score.is_not(None))
        .order_by(Submission.number)
    ).all()
    reruns = {
        Match(duel.challenger, duel.challenger_round, duel.holder, duel.holder_round): (
            duel.challenger_score,
            duel.holder_score,
        )
        for duel in session.scalars(sa.select(Duel))
        if duel.challenger_score is not None and duel.holder_score is not None
    }
    crown = decide_crown(map(Contender._make, history), reruns, rules_of(season))
    season.crown = crown.model_dump(mode="json")
