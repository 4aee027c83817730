"""The miners, as their operator sees them."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.views import WAITING
from stepjudge.store.models import Miner, Submission
from stepjudge.validator.standings import current_season


def list_miners(session: Session) -> list[dict[str, Any]]:
    """The counts and the score are the current season's."""
    season = current_season(session)
    own = sa.and_(
        Submission.miner_uid == Miner.uid, Submission.season == (season.number if season else 0)
    )
    waits = Submission.status.in_(WAITING), Submission.disqualified.is_(None)
    files = sa.func.count(Submission.number)
    rows = sa.select(Miner, files, files.filter(*waits), sa.func.max(Submission.ranked_score))
    rows = rows.outerjoin(Submission, own).group_by(Miner.uid).order_by(Miner.uid)
    return [
        {
            "miner_uid": miner.uid,
            "miner_hotkey": miner.name,
            "revoked": miner.token_hash is None,
            "submissions": count,
            "waiting": waiting,
            "best_score": best,
            "submitted_at": miner.submitted_at.isoformat() if miner.submitted_at else None,
        }
        for miner, count, waiting, best in session.execute(rows)
    ]
