"""Miners and their tokens."""

import hashlib
import re
import secrets

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.views import WAITING
from stepjudge.store.models import Miner, Submission
from stepjudge.validator import admin
from stepjudge.validator.restores import remember_revoked

REVOKED = "Its miner's token was revoked."


def add_miner(session: Session, name: str) -> tuple[Miner, str]:
    """The token is shown this once. A revoked miner gets a new one, and keeps its history."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise ErrorCode.invalid_option(
            "A miner's name has 1 to 64 letters, digits, dots, dashes and _."
        )
    miner = _named(session, name) or _new(session, name)
    if miner.token_hash:
        raise ErrorCode.invalid_option(f"{name} has a token. To replace it, revoke it first.")
    token = f"sj_{secrets.token_hex(24)}"
    miner.token_hash = _hash(token)
    session.add(miner)
    session.flush()
    for file in session.scalars(_unscored(miner).filter_by(disqualified=REVOKED)).all():
        admin.disqualify(session, file.id, None)
    return miner, token


def revoke(session: Session, name: str) -> None:
    """Its waiting files leave the queue until it has a new token. What has a score competes on."""
    if not name.isprintable() or not (miner := _named(session, name)):
        raise ErrorCode.not_found(f"There is no miner {name!r}.")
    if miner.token_hash:
        remember_revoked(miner.token_hash)
    miner.token_hash = None
    waiting = _unscored(miner).where(Submission.status.in_(WAITING)).filter_by(disqualified=None)
    for file in session.scalars(waiting).all():
        admin.disqualify(session, file.id, REVOKED)


def authenticate(session: Session, token: str) -> Miner | None:
    return session.scalars(sa.select(Miner).filter_by(token_hash=_hash(token))).first()


def _new(session: Session, name: str) -> Miner:
    alike = sa.select(Miner.name).where(sa.func.lower(Miner.name) == sa.func.lower(name))
    if taken := session.scalar(alike):
        raise ErrorCode.invalid_option(f"{name} differs only in case from the miner {taken}.")
    return Miner(name=name)


def _unscored(miner: Miner) -> sa.Select[Submission]:
    return sa.select(Submission).filter_by(miner_uid=miner.uid, score=None)


def _named(session: Session, name: str) -> Miner | None:
    return session.scalars(sa.select(Miner).filter_by(name=name)).first()


def _hash(token: str) -> str:
    # A token is 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()
