"""Miners and their tokens."""

import hashlib
import re
import secrets

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.errors import ErrorCode
from stepjudge.store.models import Miner


def add_miner(session: Session, name: str) -> tuple[Miner, str]:
    """The token is shown this once. A revoked miner gets a new one, and keeps its history."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise ErrorCode.invalid_option(
            "A miner's name has 1 to 64 letters, digits, dots, dashes and _."
        )
    miner = _named(session, name) or Miner(name=name)
    if miner.token_hash:
        raise ErrorCode.invalid_option(f"{name} has a token. To replace it, revoke it first.")
    token = f"sj_{secrets.token_hex(24)}"
    miner.token_hash = _hash(token)
    session.add(miner)
    session.flush()
    return miner, token


def revoke(session: Session, name: str) -> None:
    if not name.isprintable() or not (miner := _named(session, name)):
        raise ErrorCode.not_found(f"There is no miner {name!r}.")
    miner.token_hash = None


def authenticate(session: Session, token: str) -> Miner | None:
    return session.scalars(sa.select(Miner).filter_by(token_hash=_hash(token))).first()


def _named(session: Session, name: str) -> Miner | None:
    return session.scalars(sa.select(Miner).filter_by(name=name)).first()


def _hash(token: str) -> str:
    # A token is 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()
