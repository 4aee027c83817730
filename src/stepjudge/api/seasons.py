"""Any season, past or present: its benchmark and the history of its crown."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract import views
from stepjudge.contract.errors import ErrorCode
from stepjudge.store.models import Reign, Season
from stepjudge.validator.crown import reign_of
from stepjudge.validator.standings import current_season


def find_season(session: Session, number: int | None) -> Season | None:
    """The current one unless a number is given. None only before the first has opened."""
    if number is None:
        return current_season(session)
    if season := session.get(Season, number):
        return season
    raise ErrorCode.not_found(f"There is no season {number}.")


def seasons(session: Session, limit: int, offset: int) -> list[views.SeasonView]:
    newest = sa.select(Season).order_by(Season.number.desc()).limit(limit).offset(offset)
    return [describe_season(session, season) for season in session.scalars(newest)]


def describe_season(session: Session, season: Season) -> views.SeasonView:
    reign, standard = reign_of(session, season), season.standard or {}
    return views.SeasonView(
        season=season.number,
        current=season is current_season(session),
        hardware=standard.get("hardware"),
        link=season.hparams["link"],
        total_submissions=season.submissions,
        crown=holder_of(reign) if reign else None,
    )


def holder_of(reign: Reign) -> views.Holder:
    holder, score = reign.holder, reign.holder.ranked_score or 0.0
    return views.Holder(
        submission_id=holder.id, miner_hotkey=holder.miner.name, score=score, since=reign.since
    )


def crowns(session: Session, season: Season | None, limit: int, offset: int) -> list[views.Crown]:
    """The latest reigns, oldest first."""
    own = sa.select(Reign).filter_by(season=season.number if season else 0)
    latest = session.scalars(own.order_by(Reign.id.desc()).limit(limit).offset(offset)).all()
    return [
        views.Crown(
            submission_id=reign.holder.id,
            miner_hotkey=reign.holder.miner.name,
            final_score=reign.score,
            since=reign.since,
            until=reign.until,
            season=reign.season,
            gain=reign.gain,
            began_by=reign.began_by,
            ended_by=reign.ended_by,
        )
        for reign in reversed(latest)
    ]
