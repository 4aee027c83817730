"""The routes for seasons and their crowns."""

from typing import Any

from fastapi import APIRouter
from sqlalchemy.orm import Session

from stepjudge.api import seasons
from stepjudge.api.routes import Database, Limit, Offset, SeasonNumber, public
from stepjudge.contract import views
from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.limits import Limits
from stepjudge.hparams.public import publish
from stepjudge.store.models import Season
from stepjudge.validator.standings import rules_of

router = APIRouter(tags=public.tags, dependencies=public.dependencies, responses=public.responses)


@router.get("/api/benchmark")
def benchmark(store: Database, season: SeasonNumber = None) -> dict[str, Any]:
    """The season's hparams, with no secret or host path."""
    with store.reading() as session:
        return publish(rules_of(_opened(session, season)))


@router.get("/api/limits")
def limits(store: Database, season: SeasonNumber = None) -> dict[int, Limits]:
    """What every file of the season must meet, by `dp_size`."""
    with store.reading() as session:
        found: dict[int, Limits] = (_opened(session, season).standard or {}).get("limits", {})
        return found


def _opened(session: Session, number: int | None) -> Season:
    if (found := seasons.find_season(session, number)) is None:
        raise ErrorCode.not_open("The competition hasn't opened: its daemon has never run.")
    return found


@router.get("/api/crowns")
def crowns(
    store: Database, season: SeasonNumber = None, limit: Limit = 100, offset: Offset = 0
) -> list[views.Crown]:
    """The latest reigns, oldest first. `offset` goes back in time."""
    with store.reading() as session:
        return seasons.crowns(session, seasons.find_season(session, season), limit, offset)


@router.get("/api/seasons")
def all_seasons(store: Database, limit: Limit = 100, offset: Offset = 0) -> list[views.SeasonView]:
    """Newest first."""
    with store.reading() as session:
        return seasons.seasons(session, limit, offset)
