"""The hosts' states, as stored. Each function is one transaction's work."""

from collections.abc import Iterable
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.views import HostFacts, HostState
from stepjudge.hparams.settings import Hparams
from stepjudge.store.models import HostRecord
from stepjudge.validator import trail

OUT_OF_SERVICE = (HostState.OUT, HostState.OFFLINE)


def enlist(session: Session, addresses: Iterable[str], now: datetime) -> dict[str, int]:
    """Returns their numbers. A newcomer gets no job until it has been checked."""
    numbers = {}
    for address in addresses:
        host = session.scalars(sa.select(HostRecord).filter_by(address=address)).first()
        if host is None or host.listed_at is None:
            host = host or HostRecord(address=address)
            host.state, host.reason, host.check_due_at = HostState.CHECKING, None, now
            host.facts, host.checked_at = {}, None
            session.add(host)
        host.listed_at = now
        session.flush()
        numbers[address] = host.id
    return numbers


def mark_absent(session: Session, present: Iterable[int], reason: str, now: datetime) -> None:
    others = sa.select(HostRecord.id).where(
        HostRecord.id.not_in(present), HostRecord.state != HostState.OFFLINE
    )
    for number in session.scalars(others).all():
        mark_offline(session, number, reason, now)


def forget_all(session: Session) -> None:
    """Their checks were against another standard."""
    session.execute(sa.update(HostRecord).values(listed_at=None, state=HostState.OFFLINE))


def mark_offline(session: Session, number: int, reason: str, now: datetime) -> None:
    """It may come back as another machine, so it is checked first."""
    host = session.get_one(HostRecord, number)
    host.state, host.reason, host.check_due_at = HostState.OFFLINE, reason, now
    trail.record_host(session, "host_offline", host, now)


def doubt(session: Session, number: int, now: datetime) -> None:
    """A broken host fails fast, and would use up every waiting file's retries."""
    host = session.get_one(HostRecord, number)
    if host.state not in OUT_OF_SERVICE:
        host.state, host.check_due_at = HostState.CHECKING, now


def answered(session: Session, number: int, free: bool, now: datetime) -> bool:
    """Returns whether to check it now. One that is out stays so until it has passed."""
    host = session.get_one(HostRecord, number)
    due = host.check_due_at is not None and host.check_due_at <= now
    if host.state != HostState.OUT:
        ready = HostState.CHECKING if due else HostState.IDLE
        host.state, host.reason = ready if free else HostState.BUSY, None
    return due and free


def record_check(
    session: Session,
    number: int,
    facts: HostFacts,
    objection: str | None,
    rules: Hparams | None,
    now: datetime,
) -> None:
    """Without `rules` it is not checked again."""
    host = session.get_one(HostRecord, number)
    host.state, host.reason = HostState.OUT if objection else HostState.IDLE, objection
    host.facts = facts.model_dump(mode="json", include=set(HostFacts.model_fields))
    host.checked_at, host.check_due_at = now, None
    trail.record_host(session, "host_out" if objection else "host_back", host, now)
    if rules:
        wait = rules.retry_seconds if objection else rules.host_check_seconds
        host.check_due_at = now + timedelta(seconds=wait)
