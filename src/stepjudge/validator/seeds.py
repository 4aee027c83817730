"""The seed rule: a seed judges only files that were received before it was drawn.

So a backlog shares its references, and nothing that one run leaks can help a later file.
"""

import hmac
import secrets

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.store.models import Draw, Judging, Submission


def draw_for(session: Session, submission_number: int) -> Draw:
    shared = sa.select(Draw).where(Draw.horizon > 0)
    draw = session.scalars(shared.order_by(Draw.id.desc()).limit(1)).first()
    return draw if draw and draw.horizon >= submission_number else draw_anew(session)


def draw_anew(session: Session) -> Draw:
    return _draw(session, session.scalar(sa.select(sa.func.max(Submission.number))) or 0)


def draw_apart(session: Session) -> Draw:
    """For one title match, and nothing else."""
    return _draw(session, 0)


def _draw(session: Session, horizon: int) -> Draw:
    session.add(draw := Draw(horizon=horizon, secret=secrets.token_hex(16)))
    session.flush()
    return draw


def seed_of(session: Session, judging: Judging) -> str:
    secret = session.get_one(Draw, judging.draw).secret
    return hmac.digest(bytes.fromhex(secret), str(judging.run).encode(), "sha256")[:16].hex()
