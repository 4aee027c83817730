"""The crown, as recorded events. A reign that has begun is never worked out anew."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.views import WAITING, ReignEnd, ReignStart
from stepjudge.hparams.settings import Hparams
from stepjudge.store.models import Reign, Season, Stage, Submission, TitleMatch
from stepjudge.validator import trail
from stepjudge.validator.threshold import earns_challenge, threshold_at


def reign_of(session: Session, season: Season) -> Reign | None:
    return session.scalars(sa.select(Reign).filter_by(season=season.number, until=None)).first()


def pairing_of(challenger: Submission, reign: Reign | None, rules: Hparams) -> dict[str, int]:
    """What identifies a title match. With no holder to beat, the challenger stands for both."""
    holder = challenger if reign is None or _came_first(challenger, reign, rules) else reign.holder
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
        if _has_claim(entry, reign, rules):
            match = latest_match(session, pairing_of(entry, reign, rules))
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
    earlier = (
        sa.select(Reign)
        .join(Submission, Reign.submission == Submission.number)
        .where(Reign.season == reign.season, Reign.ended_by != ReignEnd.ANNULLED)
        .where(Submission.season == reign.season)
        .where(Reign.submission != reign.submission, Submission.ranked_score.is_not(None))
    )
    former = session.scalars(earlier.order_by(Reign.id.desc())).first()
    reopen_challenges(session, reign.season, after=former.submission if former else 0)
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
    reopen_challenges(session, entry.season, after=entry.number)
    _restore(session, former, rules, now)


def reopen_challenges(session: Session, season: int, after: int) -> None:
    """These were measured against a holder or a score that no longer stands."""
    later = Submission.season == season, Submission.number > after, Submission.score.is_not(None)
    session.execute(sa.update(Submission).where(*later).values(may_challenge=True))


def _has_claim(entry: Submission, reign: Reign | None, rules: Hparams) -> bool:
    if not entry.ranked_score or reign is None:
        return bool(entry.ranked_score)
    if _came_first(entry, reign, rules):
        return True
    threshold = threshold_at(reign, entry.created_at, rules)
    return entry is not reign.holder and earns_challenge(
        entry.ranked_score, reign.holder.ranked_score or 0, threshold, rules
    )


def _came_first(entry: Submission, reign: Reign, rules: Hparams) -> bool:
    """It was barred when the holder came, which may be a copy of it."""
    earlier = entry.number < reign.submission and entry.scored_round == 1
    return earlier and not _outdoes(reign.holder, entry, rules)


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
    beaten = match.holder != match.challenger
    if before:
        _end(session, before, ReignEnd.BEATEN if beaten else ReignEnd.RETURNED, now)
        if not beaten:
            reopen_challenges(session, entry.season, after=entry.number)
    gain = match.gain or 0.0
    reign = Reign(
        began_by=ReignStart.MATCH if beaten else ReignStart.FIRST,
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
