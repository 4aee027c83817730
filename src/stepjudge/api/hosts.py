"""The hosts, as the public sees them: by number, and never by address."""

from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.api.submissions import entry_fields
from stepjudge.contract.views import CurrentEvaluation, HostState, HostView
from stepjudge.store.models import HostRecord, Judging, Submission
from stepjudge.validator.judgings import running

_REMEMBERED = timedelta(days=1)


def current_jobs(session: Session) -> dict[int, CurrentEvaluation]:
    """By host, oldest first."""
    return {
        judging.host: CurrentEvaluation(
            **entry_fields(session.get_one(Submission, judging.submission)), phase=judging.phase
        )
        for judging in session.scalars(running().order_by(Judging.id))
    }


def describe_hosts(
    session: Session, jobs: dict[int, CurrentEvaluation], online: bool, now: datetime
) -> list[HostView]:
    recent = sa.or_(HostRecord.state != HostState.OFFLINE, HostRecord.listed_at > now - _REMEMBERED)
    found = []
    for host in session.scalars(sa.select(HostRecord).where(recent).order_by(HostRecord.id)):
        state, reason = HostState.RUNNING if host.id in jobs else HostState(host.state), host.reason
        if not online:
            state, reason = HostState.OFFLINE, "The daemon is offline."
        found.append(
            HostView(
                **host.facts,
                name=HostRecord.name_of(host.id),
                state=state,
                reason=reason,
                checked_at=host.checked_at,
                current_evaluation=jobs.get(host.id),
            )
        )
    return found
