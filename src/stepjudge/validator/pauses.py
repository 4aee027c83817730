"""Pausing a competition. A run that has begun goes on, and no other begins."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.text import one_line
from stepjudge.store.models import Pause


def pause_of(session: Session) -> Pause | None:
    return session.scalars(sa.select(Pause)).first()


def pause(session: Session, reason: str | None, uploads: bool | None, now: datetime) -> Pause:
    """During a pause it changes those of that one's terms that are given."""
    session.add(current := pause_of(session) or Pause(since=now, reason="", uploads=False))
    if reason is not None:
        current.reason = one_line(reason, 500).strip()
    if uploads is not None:
        current.uploads = uploads
    return current


def resume(session: Session) -> None:
    if (current := pause_of(session)) is None:
        raise ErrorCode.invalid_option("The competition is not paused.")
    session.delete(current)


def require_uploads_open(session: Session) -> None:
    if (current := pause_of(session)) and current.uploads:
        raise ErrorCode.paused(f"The operator has paused uploads. {current.reason}".strip())
