"""A submission's bid for the crown, as the public sees it."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.views import REJECTED, MatchStage, ReignEnd, TitleMatchView
from stepjudge.store.models import Judging, Move, Reign, Season, Stage, Submission, TitleMatch
from stepjudge.validator import crown, scoring
from stepjudge.validator.judgings import verdicts_of
from stepjudge.validator.standings import rules_of


def title_match_of(session: Session, entry: Submission) -> TitleMatchView | None:
    """The latest in which it was the challenger."""
    season = session.get_one(Season, entry.season)
    if season.challenger == entry.number:
        reign = crown.reign_of(session, season)
        pairing = crown.pairing_of(session, entry, reign, rules_of(season))
        match, holder = crown.latest_match(session, pairing), pairing["holder"]
    else:
        own = sa.select(TitleMatch).filter_by(challenger=entry.number)
        if (match := session.scalars(own.order_by(TitleMatch.id.desc())).first()) is None:
            return None
        moved = session.scalars(sa.select(Move.season).filter_by(submission=entry.number)).first()
        if moved and match.challenger_round != entry.scored_round:
            return None  # That was in another season.
        holder = match.holder
    view = TitleMatchView(
        stage=_stage(match, entry, season) if match else MatchStage.DUE,
        holder_id=None if holder == entry.number else session.get_one(Submission, holder).id,
        max_pairs=rules_of(season).title_match.max_pairs,
    )
    if match:
        view.gain = match.gain
        view.pairs_played = _played(session, match, audit=False) // 2
        view.audits_played = _played(session, match, audit=True)
    return view


def holder_before(session: Session, entry: Submission) -> Submission | None:
    """Whom it took the crown from, or else had to beat. Files challenge in the order of receipt."""
    own = Reign.season == entry.season, Reign.submission == entry.number
    first_own = session.scalar(sa.select(sa.func.min(Reign.id)).where(*own))
    earlier = sa.select(Reign).where(
        Reign.season == entry.season,
        Reign.ended_by.is_distinct_from(ReignEnd.ANNULLED),
        Reign.id < first_own if first_own else Reign.submission < entry.number,
    )
    reign = session.scalars(earlier.order_by(Reign.id.desc()).limit(1)).first()
    return reign.holder if reign else None


def _stage(match: TitleMatch, entry: Submission, season: Season) -> MatchStage:
    if match.stage in (Stage.WON, Stage.LOST) or season.challenger == entry.number:
        return MatchStage(match.stage)
    return MatchStage.LOST if entry.status in REJECTED else MatchStage.INTERRUPTED


def _played(session: Session, match: TitleMatch, audit: bool) -> int:
    runs = verdicts_of(session, Judging.title_match == match.id, Judging.audit.is_(audit))
    return len(scoring.counted(runs))
