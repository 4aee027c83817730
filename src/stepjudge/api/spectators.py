"""The routes for seasons and their crowns."""

from typing import Any

from fastapi import APIRouter

from stepjudge.api import seasons
from stepjudge.api.routes import Database, Limit, Offset, SeasonNumber, public
from stepjudge.contract import views
from stepjudge.contract.errors import ErrorCode
from stepjudge.hparams.public import publish
from stepjudge.validator.standings import rules_of

router = APIRouter(tags=public.tags, dependencies=public.dependencies, responses=public.responses)


@router.get("/api/benchmark")
def benchmark(store: Database, season: SeasonNumber = None) -> dict[str, Any]:
    """The season's hparams, with no secret or host path."""
    with store.reading() as session:
        if (found := seasons.find_season(session, season)) is None:
            raise ErrorCode.not_open("The competition hasn't opened: its daemon has never run.")
        return publish(rules_of(found))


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
