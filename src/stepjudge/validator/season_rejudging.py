"""Judging the whole of the current season again."""

from dataclasses import dataclass, field

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.errors import ConfigError, ErrorCode
from stepjudge.contract.views import WAITING
from stepjudge.static_check.tree_hash import tree_hash
from stepjudge.store.history import source_of
from stepjudge.store.models import Judging, Submission
from stepjudge.store.transactions import Store
from stepjudge.validator import admin
from stepjudge.validator.standings import current_season, rules_of
from stepjudge.validator.stops import is_cancelled

_BATCH = 50


@dataclass
class Plan:
    season: int
    runs_each: int
    seconds_per_run: float | None
    """The mean of the season's latest runs."""
    queued: list[Submission] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why, by the submission's id."""


def plan(session: Session) -> Plan:
    """It only reads."""
    if (season := current_season(session)) is None:
        raise ErrorCode.not_open("The competition hasn't opened: its daemon has never run.")
    found = Plan(season.number, rules_of(season).evaluation_runs, _pace(session, season.number))
    own = sa.select(Submission).filter_by(season=season.number).order_by(Submission.number)
    entries = session.scalars(own).all()
    owners = {entry.tree_hash: entry.id for entry in entries if entry.tree_hash}
    for entry in entries:
        if why := _exemption(entry):
            found.skipped[entry.id] = why
            continue
        tree = entry.tree_hash or entry.syntax_hash or tree_hash(source_of(session, entry))
        if (twin := owners.setdefault(tree, entry.id)) != entry.id:
            found.skipped[entry.id] = f"{twin} has the same code."
        else:
            found.queued.append(entry)
    return found


def carry_out(store: Store, planned: Plan) -> None:
    """In short transactions, so that uploads and verdicts get their turns.

    What has changed since the plan moves to its `skipped`.
    """
    for start in range(0, len(planned.queued), _BATCH):
        with store.writing() as session:
            for entry in planned.queued[start : start + _BATCH]:
                try:
                    if why := _exemption(session.get_one(Submission, entry.number)):
                        planned.skipped[entry.id] = why
                    else:
                        admin.rejudge(session, entry.id)
                except ConfigError as refusal:
                    planned.skipped[entry.id] = refusal.message
    planned.queued = [entry for entry in planned.queued if entry.id not in planned.skipped]


def _exemption(entry: Submission) -> str | None:
    if entry.disqualified is not None:
        return "It is disqualified."
    if is_cancelled(entry):
        return "Its miner cancelled it."
    return "It is still being judged." if entry.status in WAITING else None


def _pace(session: Session, season: int) -> float | None:
    runs = (
        sa.select(Judging.started_at, Judging.ended_at)
        .join(Submission, Judging.submission == Submission.number)
        .where(Submission.season == season, Judging.state == "done", Judging.audit.is_(False))
    )
    latest = session.execute(runs.order_by(Judging.id.desc()).limit(100))
    seconds = [max(0.0, (end - start).total_seconds()) for start, end in latest if end]
    return sum(seconds) / len(seconds) if seconds else None
