"""A title match: pairs of runs until the answer is clear, and then the challenger's audit."""

from datetime import datetime
from statistics import median_low

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.verdict import Verdict
from stepjudge.contract.views import ReignEnd
from stepjudge.store.models import HostRecord, Judging, Reign, Season, Stage, Submission, TitleMatch
from stepjudge.validator import crown, scoring, trail
from stepjudge.validator.hosts.roster import OUT_OF_SERVICE
from stepjudge.validator.judgings import running, verdicts_of
from stepjudge.validator.pairs import LEAST_PAIRS, Pair, challenger_wins, gain_of
from stepjudge.validator.seeds import draw_apart
from stepjudge.validator.standings import rules_of, update_crown
from stepjudge.validator.threshold import threshold_for

MOST_AUDITS = 3


def next_run(session: Session, season: Season, host: int, now: datetime) -> Judging | None:
    if season.challenger is None:
        return None
    challenger = session.get_one(Submission, season.challenger)
    reign = crown.reign_of(session, season)
    pairing = crown.pairing_of(session, challenger, reign, rules_of(season))
    rivals = Judging.submission.in_((pairing["challenger"], pairing["holder"]))
    if session.scalars(running().where(rivals)).first():
        return None
    match = crown.latest_match(session, pairing)
    if match and match.host != host and _is_stranded(session, match):
        # Any host can audit, but pairs compare only on one.
        match = match if match.stage == Stage.AUDIT else None
        if match:
            match.host = host
    match = match or _open(session, pairing, host, now)
    if match.host != host or match.queued_at > now:
        return None
    match.draw = match.draw or draw_apart(session).id
    played, audit = len(_runs(session, match)), match.stage == Stage.AUDIT
    # Holder, challenger, challenger, holder: a drift of the host favours neither.
    number = match.challenger if audit or played % 4 in (1, 2) else match.holder
    return Judging(
        submission=number,
        round=session.get_one(Submission, number).scored_round,
        title_match=match.id,
        draw=match.draw,
        run=played if audit else played // 2,
        audit=audit,
    )


def was_cut_short(session: Session, host: int) -> bool:
    """Whether this host's latest run was a title match's, and ended with no verdict."""
    own = sa.select(Judging).filter_by(host=host).order_by(Judging.id.desc())
    latest = session.scalars(own.limit(1)).first()
    return latest is not None and latest.title_match is not None and latest.state == "given_up"


def advance(
    session: Session, match: TitleMatch, season: Season, last: Verdict, now: datetime
) -> None:
    """After any run of it that rejected no file."""
    if not scoring.counted([last]):
        # It is retried for as long as it takes: neither side may lose by the host's fault.
        verdicts = verdicts_of(session, Judging.title_match == match.id)
        match.queued_at = now + scoring.back_off(verdicts, rules_of(season))
        return
    if match.stage == Stage.PAIRS:
        match.stage = _after_pairs(session, match, season)
    elif match.stage == Stage.AUDIT:
        match.stage = _after_audits(session, match)
    if match.stage in (Stage.WON, Stage.LOST):
        challenger = session.get_one(Submission, match.challenger)
        trail.record(
            session, "title_match", challenger.id, now, result=match.stage, gain=match.gain
        )
        update_crown(session, season, now)


def replay(session: Session, match: TitleMatch, now: datetime) -> None:
    """Its host has turned out to be faulty. That one is out, so any other takes the new match."""
    fields = ("challenger", "challenger_round", "holder", "holder_round")
    pairing = {field: getattr(match, field) for field in fields}
    if crown.latest_match(session, pairing) is not match:
        return
    _open(session, pairing, match.host, now)
    challenger = session.get_one(Submission, match.challenger)
    season = session.get_one(Season, challenger.season)
    if (reign := crown.reign_of(session, season)) and reign.title_match == match.id:
        crown.hand_back(session, reign, ReignEnd.ANNULLED, rules_of(season), now)
    challenger.may_challenge = True
    update_crown(session, season, now)


def _open(session: Session, pairing: dict[str, int], host: int, now: datetime) -> TitleMatch:
    stage = Stage.AUDIT if pairing["challenger"] == pairing["holder"] else Stage.PAIRS
    session.add(match := TitleMatch(**pairing, stage=stage, host=host, queued_at=now))
    session.flush()
    return match


def _after_pairs(session: Session, match: TitleMatch, season: Season) -> Stage:
    rivals = challenger, holder = [
        session.get_one(Submission, number) for number in (match.challenger, match.holder)
    ]
    own, other = (_runs(session, match, Judging.submission == rival.number) for rival in rivals)
    if any(run.error_code == ErrorCode.timeout for run in own):
        return Stage.LOST
    if len(own) != len(other):
        return Stage.PAIRS
    pairs = [Pair(a.mfu, b.mfu) for a, b in zip(own, other, strict=True)]
    match.challenger_score, match.holder_score = map(median_low, zip(*pairs, strict=True))
    match.gain = gain_of(pairs)
    rules, spreads = rules_of(season), [r.spread for r in rivals if r.spread is not None]
    reigns = sa.select(Reign).filter_by(submission=holder.number)
    reign = session.scalars(reigns.order_by(Reign.id.desc()).limit(1)).one()
    threshold = threshold_for(challenger, reign, rules)
    wins = challenger_wins(pairs, threshold, spreads, rules.title_match.max_pairs)
    if not wins and sum(run.error_code == ErrorCode.timeout for run in other) >= LEAST_PAIRS:
        return Stage.AUDIT  # Or it could hold a host, ahead of the queue, for many more timeouts.
    return {True: Stage.AUDIT, False: Stage.LOST, None: Stage.PAIRS}[wins]


def _after_audits(session: Session, match: TitleMatch) -> Stage:
    """A file may save work in only some runs. Those are its faster ones, so one must be audited."""
    audits = _runs(session, match, Judging.audit.is_(True))
    usual = match.challenger_score or session.get_one(Submission, match.challenger).score or 0
    passed = [run.mfu for run in audits if run.success]
    done = len(audits) >= MOST_AUDITS or audits[-1].error_code == ErrorCode.timeout
    if passed and max(passed) >= (_least_audited(session, match) if done else usual):
        return Stage.WON
    return Stage.LOST if done else Stage.AUDIT


def _least_audited(session: Session, match: TitleMatch) -> float:
    """Half of its lead must show under audit. Speeds compare only on one host."""
    hosts = sa.select(sa.func.count(Judging.host.distinct())).where(
        Judging.title_match == match.id, Judging.state == "done"
    )
    if session.scalar(hosts) != 1:
        return 0
    return ((match.challenger_score or 0) + (match.holder_score or 0)) / 2


def _runs(session: Session, match: TitleMatch, *more: sa.ColumnElement[bool]) -> list[Verdict]:
    return scoring.counted(verdicts_of(session, Judging.title_match == match.id, *more))


def _is_stranded(session: Session, match: TitleMatch) -> bool:
    """Its host is lost, or passes its checks and yet keeps failing at this."""
    verdicts = verdicts_of(session, Judging.title_match == match.id, Judging.host == match.host)
    faults = len(verdicts) - len(scoring.counted(verdicts))
    host = session.get_one(HostRecord, match.host)
    return faults > scoring.HOST_RETRIES or host.state in OUT_OF_SERVICE
