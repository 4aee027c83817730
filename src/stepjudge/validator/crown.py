"""The crown, as recorded events. A reign that has begun is never worked out anew."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.views import WAITING, ReignEnd, ReignStart
from stepjudge.hparams.settings import Hparams
from stepjudge.store.models import Reign, Season, Stage, Submission, TitleMatch
from stepjudge.validator import trail
from stepjudge.validator.threshold import earns_challenge, threshold_at, threshold_for


def reign_of(session: Session, season: Season) -> Reign | None:
    return session.scalars(sa.select(Reign).filter_by(season=season.number, until=None)).first()


def pairing_of(
    session: Session, challenger: Submission, reign: Reign | None, rules: Hparams
) -> dict[str, int]:
    """What identifies a title match. With no holder to beat, the challenger stands for both."""
    to_beat = _reign_to_beat(session, challenger, reign, rules)
    holder = to_beat.holder if to_beat else challenger
    return {
        "challenger": challenger.number,
        "challenger_round": challenger.scored_round,
        "holder": holder.number,
        "holder_round": holder.scored_round,
    }


def latest_match(session: Session, pairing: dict[str, int]) -> TitleMatch | None:
    matches = sa.select(TitleMatch).filter_by(**pairing).order_by(TitleMatch.id.desc())
    return session.scalars(matches).first()


def settle(session: Session, season: Season, rules: Hparams, now: datetime) -> None:
    """Act on what is decided, and name the next challenger.

    Files challenge in the order of receipt, so a place in the queue never decides a crown.
    """
    reign = reign_of(session, season)
    if reign and reign.holder.ranked_score is None:
        reign = hand_back(session, reign, ReignEnd.REMOVED, rules, now)
    season.challenger = None
    due = sa.select(Submission).filter_by(season=season.number, may_challenge=True)
    ranked = due.where(Submission.ranked_score.is_not(None)).order_by(Submission.number)
    while entry := session.scalars(ranked.limit(1)).first():
        if _has_claim(session, entry, reign, rules):
            match = latest_match(session, pairing_of(session, entry, reign, rules))
            if match is None or match.stage not in (Stage.WON, Stage.LOST):
                if match or not _follows_unjudged(session, entry):
                    season.challenger = entry.number
                return
            if match.stage == Stage.WON:
                reign = _crown(session, entry, reign, match, rules, now)
        entry.may_challenge = False


def hand_back(
    session: Session, reign: Reign, why: ReignEnd, rules: Hparams, now: datetime
) -> Reign | None:
    """To the latest earlier holder that still competes."""
    _end(session, reign, why, now)
    former = _former(session, reign)
    _reopen_challenges(session, reign.season, after=former.submission if former else 0)
    return _restore(session, former, rules, now) if former else None


def reinstate(session: Session, entry: Submission, rules: Hparams, now: datetime) -> None:
    """A holder that was removed and competes again gets the crown back, unless it is outdone."""
    own = sa.select(Reign).filter_by(season=entry.season, submission=entry.number)
    former = session.scalars(own.order_by(Reign.id.desc())).first()
    if former is None or former.ended_by != ReignEnd.REMOVED or not entry.ranked_score:
        return
    if reign := reign_of(session, session.get_one(Season, entry.season)):
        if _outdoes(reign.holder, entry, rules):
            return
        _end(session, reign, ReignEnd.RETURNED, now)
    _reopen_challenges(session, entry.season, after=entry.number)
    _restore(session, former, rules, now)


def reconsider(session: Session, reign: Reign) -> None:
    """The holder's score has fallen, so the holder before it may be the faster after all."""
    former = _former(session, reign)
    first = min(former.submission, reign.submission) if former else 1
    _reopen_challenges(session, reign.season, after=first - 1)


def _reopen_challenges(session: Session, season: int, after: int) -> None:
    """These were measured against a holder or a score that no longer stands."""
    later = Submission.season == season, Submission.number > after, Submission.score.is_not(None)
    session.execute(sa.update(Submission).where(*later).values(may_challenge=True))


def _former(session: Session, reign: Reign, *more: sa.ColumnElement[bool]) -> Reign | None:
    """The latest reign of another file that still competes."""
    earlier = (
        sa.select(Reign)
        .join(Submission, Reign.submission == Submission.number)
        .where(Reign.season == reign.season, Reign.ended_by != ReignEnd.ANNULLED)
        .where(Submission.season == reign.season, *more)
        .where(Reign.submission != reign.submission, Submission.ranked_score.is_not(None))
    )
    return session.scalars(earlier.order_by(Reign.id.desc())).first()


def _has_claim(session: Session, entry: Submission, reign: Reign | None, rules: Hparams) -> bool:
    if not entry.ranked_score or (reign and reign.holder is entry):
        return False
    if (to_beat := _reign_to_beat(session, entry, reign, rules)) is None:
        return True
    threshold = threshold_for(entry, to_beat, rules)
    return earns_challenge(entry.ranked_score, to_beat.holder.ranked_score or 0, threshold, rules)


def _reign_to_beat(
    session: Session, entry: Submission, reign: Reign | None, rules: Hparams
) -> Reign | None:
    """A file that has missed its turn plays the match that it was owed."""
    if reign and _came_first(session, entry, reign, rules):
        return _former(session, reign, Reign.submission < entry.number)
    return reign


def _came_first(session: Session, entry: Submission, reign: Reign, rules: Hparams) -> bool:
    """It was barred when the holder came, which may be a copy of it."""
    if entry.number >= reign.submission or entry.scored_round != 1:
        return False
    own = sa.select(Reign.id).filter_by(season=entry.season, submission=entry.number)
    reigned = session.scalars(own.where(Reign.ended_by != ReignEnd.ANNULLED)).first()
    return not reigned and not _outdoes(reign.holder, entry, rules)


def _outdoes(one: Submission, other: Submission, rules: Hparams) -> bool:
    factor = 1 + rules.adaptive_threshold.base_threshold
    return (one.ranked_score or 0) > (other.ranked_score or 0) * factor


def _follows_unjudged(session: Session, entry: Submission) -> bool:
    earlier = sa.select(Submission.number).where(
        Submission.season == entry.season,
        Submission.status.in_(WAITING),
        Submission.number < entry.number,
        Submission.score.is_(None),
        Submission.disqualified.is_(None),
    )
    return session.scalars(earlier.limit(1)).first() is not None


def _crown(
    session: Session,
    entry: Submission,
    before: Reign | None,
    match: TitleMatch,
    rules: Hparams,
    now: datetime,
) -> Reign:
    if before:
        beaten = match.holder == before.submission
        _end(session, before, ReignEnd.BEATEN if beaten else ReignEnd.RETURNED, now)
        if not beaten:
            _reopen_challenges(session, entry.season, after=entry.number)
    gain = match.gain or 0.0
    reign = Reign(
        began_by=ReignStart.FIRST if match.holder == match.challenger else ReignStart.MATCH,
        title_match=match.id,
        gain=gain,
        threshold=max(rules.adaptive_threshold.base_threshold, gain),
    )
    return _begin(session, reign, entry, now)


def _restore(session: Session, former: Reign, rules: Hparams, now: datetime) -> Reign:
    """Its threshold has gone on decaying meanwhile."""
    threshold = threshold_at(former, now, rules)
    reign = Reign(began_by=ReignStart.RESTORED, gain=former.gain, threshold=threshold)
    return _begin(session, reign, former.holder, now)


def _begin(session: Session, reign: Reign, holder: Submission, now: datetime) -> Reign:
    reign.season, reign.holder, reign.since = holder.season, holder, now
    reign.score = holder.ranked_score or 0.0
    session.add(reign)
    facts = {"miner": holder.miner.name, "score": reign.score, "began_by": reign.began_by}
    trail.record(session, "crown", holder.id, now, **facts)
    return reign


def _end(session: Session, reign: Reign, why: ReignEnd, now: datetime) -> None:
    reign.until, reign.ended_by = now, why
    trail.record(session, "crown_lost", reign.holder.id, now, ended_by=why)
