"""The current season, for dashboards. The leaderboard and overview read only a few rows."""

from collections.abc import Iterable
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.api.hosts import current_jobs, describe_hosts
from stepjudge.api.seasons import find_season, holder_of
from stepjudge.api.submissions import entry_fields
from stepjudge.contract import views
from stepjudge.contract.views import REJECTED, RUNNING, WAITING, Status
from stepjudge.store.models import Judging, Miner, Reign, Season, Submission
from stepjudge.validator.crown import reign_of
from stepjudge.validator.pauses import pause_of
from stepjudge.validator.standings import HEARTBEAT_SECONDS, current_season, rules_of
from stepjudge.validator.threshold import threshold_at

_DAY = timedelta(days=1)


def _own(season: Season | None) -> sa.ColumnElement[bool]:
    return Submission.season == (season.number if season else 0)


def leaderboard(
    session: Session, limit: int, offset: int, number: int | None = None
) -> list[views.LeaderboardEntry]:
    season = find_season(session, number)
    reign = reign_of(session, season) if season else None
    ranked = sa.select(Submission).where(_own(season), Submission.ranked_score.is_not(None))
    first, skipped = [], offset
    if reign:
        first, skipped = [] if offset else [reign.holder], max(0, offset - 1)
        ranked = ranked.where(Submission.number != reign.submission)
    by_score = ranked.order_by(Submission.ranked_score.desc(), Submission.number)
    rest = session.scalars(by_score.limit(limit - len(first)).offset(skipped))
    return [
        views.LeaderboardEntry(rank=rank, crowned=submission in first, **entry_fields(submission))
        for rank, submission in enumerate([*first, *rest], offset + 1)
    ]


def overview(session: Session, now: datetime) -> views.Overview:
    if (season := current_season(session)) is None:
        return views.Overview()
    # Positions count from 1, so the day's first one gives the day's count with no scan.
    first_today = session.scalar(
        sa.select(Submission.position)
        .where(_own(season), Submission.created_at > now - _DAY)
        .order_by(Submission.created_at)
        .limit(1)
    )
    active = sa.select(sa.func.count()).where(Miner.submitted_at > now - _DAY)
    figures = views.Overview(
        season=season.number,
        total_submissions=season.submissions,
        submissions_24h=season.submissions - first_today + 1 if first_today else 0,
        active_miners=session.scalar(active) or 0,
        adaptive_threshold=threshold(session, now).decayed_threshold,
    )
    if reign := reign_of(session, season):
        figures.crown = holder_of(reign)
        figures.current_top_score = score = figures.crown.score
        figures.mfu_to_beat = score * (1 + figures.adaptive_threshold)
        figures.score_improvement_24h = 100 * (score / _top_score(session, season, now - _DAY) - 1)
    if season.challenger:
        figures.challenger_id = session.get_one(Submission, season.challenger).id
    return figures


def _top_score(session: Session, season: Season, time: datetime) -> float:
    """The score of the holder at that time, or else of the first. Those now barred don't count."""
    held = sa.select(Reign.score).join(Reign.holder).where(Reign.season == season.number)
    held = held.where(Submission.ranked_score.is_not(None)).limit(1)
    then = session.scalar(held.where(Reign.since <= time).order_by(Reign.id.desc()))
    return then or session.scalars(held.order_by(Reign.id)).one()


def threshold(session: Session, now: datetime) -> views.ThresholdStats:
    if (season := current_season(session)) is None:
        return views.ThresholdStats()
    rules = rules_of(season)
    if (reign := reign_of(session, season)) is None:
        base = rules.adaptive_threshold.base_threshold
        return views.ThresholdStats(current_threshold=base, decayed_threshold=base)
    return views.ThresholdStats(
        current_threshold=threshold_at(reign, reign.since, rules),
        decayed_threshold=threshold_at(reign, now, rules),
        last_improvement=reign.gain,
        updated_at=reign.since,
        last_update_block=int(reign.since.timestamp() // rules.block_time),
    )


def recent(session: Session, limit: int, offset: int) -> list[views.RecentEntry]:
    newest = _newest(current_season(session)).limit(limit).offset(offset)
    return [views.RecentEntry(**entry_fields(found)) for found in session.scalars(newest)]


def history(session: Session, limit: int, offset: int) -> list[views.HistoryPoint]:
    """The latest ranked submissions, oldest first."""
    season = current_season(session)
    ranked = _newest(season).where(Submission.ranked_score.is_not(None))
    if not (page := session.scalars(ranked.limit(limit).offset(offset)).all()):
        return []
    earlier = sa.select(sa.func.max(Submission.ranked_score)).where(_own(season))
    best = session.scalar(earlier.where(Submission.position < page[-1].position)) or 0.0
    points = []
    for found in reversed(page):
        best = max(best, found.ranked_score or 0.0)
        points.append(
            views.HistoryPoint(submission_id=found.id, mfu=best, timestamp=found.created_at)
        )
    return points


def queue(session: Session) -> views.QueueStats:
    season = current_season(session)
    latest = _newest(season).where(Submission.waited_seconds.is_not(None)).limit(100)
    waits = session.scalars(latest.with_only_columns(Submission.waited_seconds)).all()
    score = session.scalar(sa.select(sa.func.avg(Submission.ranked_score)).where(_own(season)))
    counts = _counts(session, season)
    return views.QueueStats(
        **counts.model_dump(),
        pending_count=counts.queued_count,
        avg_wait_time_seconds=sum(wait or 0 for wait in waits) / max(1, len(waits)),
        avg_score=score or 0,
    )


def validator(session: Session, now: datetime) -> views.ValidatorStats:
    season = current_season(session)
    heard = season.heartbeat_at if season else None
    online = heard is not None and abs(now - heard).total_seconds() < 3 * HEARTBEAT_SECONDS
    minutes = max(0, (now - season.opened_at) // timedelta(minutes=1)) if season and online else 0
    jobs = current_jobs(session) if online else {}
    current = next(iter(jobs.values()), None)
    lately = (Judging.state == "done", Judging.ended_at > now - timedelta(hours=1))
    counts = _counts(session, season)
    judged = counts.finished_count + counts.failed_count
    pause = pause_of(session)
    return views.ValidatorStats(
        **counts.model_dump(),
        status="running" if current else "idle",
        online=online,
        evaluations_completed_1h=session.scalar(sa.select(sa.func.count()).where(*lately)) or 0,
        current_evaluation=current,
        uptime=f"{minutes // 60}h {minutes % 60}m",
        success_rate=f"{counts.finished_count / max(1, judged):.1%}",
        hosts=describe_hosts(session, jobs, online, now),
        paused=views.Paused.model_validate(pause, from_attributes=True) if pause else None,
    )


def _newest(season: Season | None) -> sa.Select[Submission]:
    return sa.select(Submission).where(_own(season)).order_by(Submission.position.desc())


def _counts(session: Session, season: Season | None) -> views.Counts:
    by_status = sa.select(Submission.status, sa.func.count()).where(_own(season))
    found = dict(session.execute(by_status.group_by(Submission.status)).all())
    parked = by_status.where(Submission.status.in_(WAITING), Submission.disqualified.is_not(None))
    for status, count in session.execute(parked.group_by(Submission.status)):
        found[status] -= count

    def total(statuses: Iterable[str]) -> int:
        return sum(found.get(status, 0) for status in statuses)

    return views.Counts(
        queued_count=total([Status.PENDING]),
        running_count=total(RUNNING),
        finished_count=total([Status.FINISHED]),
        failed_count=total([*REJECTED, Status.ERROR]),
    )
