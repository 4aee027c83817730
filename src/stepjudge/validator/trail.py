"""The stored record of what happened in a competition. It is only ever added to."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.text import one_line
from stepjudge.contract.verdict import Verdict
from stepjudge.store.models import Event, HostRecord, Judging, Submission


def record(session: Session, kind: str, subject: str, now: datetime, **details: object) -> None:
    """It is part of the transaction that it tells of."""
    session.add(Event(at=now, kind=kind, subject=subject, details=details))


def record_verdict(
    session: Session, submission: Submission, judging: Judging, verdict: Verdict, now: datetime
) -> None:
    """A crash's text is the submission's own, and can hold the batches. It stays in the verdict."""
    hosts_fault = verdict.exit_code > 1
    record(
        session,
        "host_fault" if hosts_fault else "verdict",
        submission.id,
        now,
        miner=submission.miner.name,
        host=HostRecord.name_of(judging.host),
        run="audit" if judging.audit else "title_match" if judging.title_match else "score",
        mfu=verdict.mfu if verdict.success else None,
        error_code=verdict.error_code,
        error=one_line(verdict.error or "", 2000) if hosts_fault else None,
    )


def record_host(session: Session, kind: str, host: HostRecord, now: datetime) -> None:
    """Only a change is news: a host that is out fails its check again every half minute."""
    name, kinds = HostRecord.name_of(host.id), ("host_out", "host_offline", "host_back")
    own = sa.select(Event.kind).where(Event.subject == name, Event.kind.in_(kinds))
    if kind != (session.scalar(own.order_by(Event.id.desc()).limit(1)) or "host_back"):
        record(session, kind, name, now, reason=host.reason)


def read(
    session: Session, kind: str | None, subject: str | None, after: int | None, limit: int
) -> list[Event]:
    """Oldest first: the latest ones, or those that follow `after`. A kind covers its subkinds."""
    events = sa.select(Event).limit(limit)
    if kind is not None:
        kind = one_line(kind)
        beneath = Event.kind.startswith(f"{kind}.", autoescape=True)
        events = events.where(sa.or_(Event.kind == kind, beneath))
    if subject is not None:
        events = events.filter_by(subject=one_line(subject, 200))
    if after is not None:
        return list(session.scalars(events.where(Event.id > after).order_by(Event.id)))
    return list(session.scalars(events.order_by(Event.id.desc())))[::-1]
