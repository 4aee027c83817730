"""Whether a file that arrived now would be stored and judged."""

import asyncio
from datetime import datetime, timedelta

import sqlalchemy as sa
from fastapi.concurrency import run_in_threadpool
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from stepjudge.api import statistics
from stepjudge.contract.errors import Failure
from stepjudge.contract.views import HostState, Readiness
from stepjudge.store.models import HostRecord, Judging, Season, utc_now
from stepjudge.store.transactions import Store
from stepjudge.validator import scoring
from stepjudge.validator.judgings import verdicts_of

_PATIENCE_SECONDS = 5.0
_LATELY = timedelta(minutes=10)
_IN_SERVICE = (HostState.IDLE, HostState.RUNNING, HostState.BUSY, HostState.CHECKING)


class ReadinessProbe:
    """Callers share one probe, so a locked database takes up one thread however many ask."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._probe: asyncio.Task[list[str]] | None = None

    async def ask(self) -> Readiness:
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(run_in_threadpool(self._problems))
        try:
            problems = await asyncio.wait_for(asyncio.shield(self._probe), _PATIENCE_SECONDS)
        except TimeoutError:
            problems = ["The database doesn't answer."]
        return Readiness(ready=not problems, problems=problems)

    def _problems(self) -> list[str]:
        try:
            with self._store.writing() as session:  # A replica or a read-only file refuses this.
                session.execute(sa.update(Season).values(submissions=Season.submissions))
            with self._store.reading() as session:
                return _obstacles(session, utc_now())
        except (SQLAlchemyError, Failure):  # Their text may have a path or an address.
            return ["The database can't be written to."]


def _obstacles(session: Session, now: datetime) -> list[str]:
    state = statistics.validator(session, now)
    problems = [] if state.paused is None else ["The operator has paused judging."]
    serving = {host.name for host in state.hosts if host.state in _IN_SERVICE}
    if not state.online:
        problems.append("The daemon is offline.")
    elif not serving:
        problems.append("No host is in service.")
    elif serving <= _failing(session, now):
        problems.append("Every host's latest runs ended in a fault of its own.")
    return problems


def _failing(session: Session, now: datetime) -> set[str]:
    """The daemon's own machine is never taken out of service, however broken it is."""
    failing = set()
    lately = Judging.state == "done", Judging.ended_at > now - _LATELY
    for host in session.scalars(sa.select(Judging.host).where(*lately).distinct()).all():
        runs = sa.select(Judging.id).where(*lately, Judging.host == host)
        latest = session.scalars(runs.order_by(Judging.id.desc()).limit(2)).all()
        if len(latest) == 2 and not scoring.counted(verdicts_of(session, Judging.id.in_(latest))):
            failing.add(HostRecord.name_of(host))
    return failing
