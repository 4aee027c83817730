"""The stored record of what happened in a competition. It is only ever added to."""

from datetime import datetime

from sqlalchemy.orm import Session

from stepjudge.store.models import Event


def record(session: Session, kind: str, subject: str, now: datetime, **details: object) -> None:
    """It is part of the transaction that it tells of."""
    session.add(Event(at=now, kind=kind, subject=subject, details=details))
