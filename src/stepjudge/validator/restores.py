"""A restored database has forgotten which tokens were revoked after its backup."""

import logging

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge import paths
from stepjudge.store.identity import place_of
from stepjudge.store.models import Miner, Origin

log = logging.getLogger("stepjudge")


def remember_revoked(token_hash: str) -> None:
    """In the state folder, which a restore leaves alone."""
    (folder := paths.home() / "revoked").mkdir(exist_ok=True)
    (folder / token_hash).touch()


def warn_of_revived_tokens(session: Session) -> None:
    miners = sa.select(Miner.token_hash, Miner.name).where(Miner.token_hash.is_not(None))
    valid = dict(session.execute(miners.order_by(Miner.uid)).all())
    revoked = {path.name for path in paths.home().glob("revoked/*")}
    if revived := [name for token, name in valid.items() if token in revoked]:
        log.warning(
            "A restore has revived the revoked tokens of %s. Run `stepjudge admin revoke` again.",
            ", ".join(revived),
        )
    origin = session.scalars(sa.select(Origin)).first()
    if valid and origin and origin.place != place_of(session):  # The state folder may be new too.
        log.warning(
            "The database has been restored from a backup. Any token that was revoked after that "
            "backup works again, and any that was issued after it doesn't. These have tokens: %s.",
            ", ".join(valid.values()),
        )


def settle_in(session: Session) -> None:
    """The operator has been told of the restore, if there was one."""
    session.merge(Origin(id=1, place=place_of(session)))
