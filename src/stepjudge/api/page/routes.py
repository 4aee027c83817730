"""The pages. Their links are relative, so that a proxy can serve them under any prefix."""

import base64
from contextlib import suppress
from importlib.resources import files
from typing import Any

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from sqlalchemy.orm import Session

from stepjudge.api import routes, seasons, statistics, submissions
from stepjudge.api.challenges import holder_before
from stepjudge.api.page import chart, listing
from stepjudge.api.page.rendering import HEADERS, PageRoute, render
from stepjudge.api.routes import Database, Offset, SeasonNumber
from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.hparams.public import publish
from stepjudge.store.models import Judging, Season, Submission, utc_now
from stepjudge.validator.admin import find_submission
from stepjudge.validator.standings import rules_of

ENTRIES = 50
_REIGNS = _RUNS = 500


async def _require_key(request: Request) -> None:
    """A browser can't send X-API-Key, so here the key may also be the password of any user."""
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    given = request.headers.get("X-API-Key")
    if given is None and scheme.lower() == "basic":
        with suppress(ValueError):
            given = base64.b64decode(credentials).decode().partition(":")[2]
    await routes.require_key(request, given)


router = APIRouter(
    route_class=PageRoute, dependencies=[Depends(_require_key)], include_in_schema=False
)
static = APIRouter(include_in_schema=False)
_STYLE, _ICON = (
    files(__package__).joinpath(name).read_bytes() for name in ("page.css", "icon.svg")
)


@static.get("/page.css")
async def style() -> Response:
    return Response(_STYLE, media_type="text/css", headers=HEADERS)


@static.get("/icon.svg")
async def icon() -> Response:
    return Response(_ICON, media_type="image/svg+xml", headers=HEADERS)


@router.get("/")
def standings(store: Database, season: SeasonNumber = None, offset: Offset = 0) -> HTMLResponse:
    with store.reading() as session:
        if (found := seasons.find_season(session, season)) is None:
            return render("unopened.html", root="")
        values = _standings(session, found, offset)
    return render("standings.html", root="", **values)


def _standings(session: Session, season: Season, offset: int) -> dict[str, Any]:
    view, end = seasons.describe_season(session, season), utc_now()
    live = None
    if view.current:
        live = {
            "overview": statistics.overview(session, end),
            "validator": statistics.validator(session, end),
            "recent": statistics.recent(session, 8, 0),
        }
    else:
        ran = sa.select(sa.func.max(Judging.ended_at)).join(Submission)
        end = session.scalar(ran.where(Submission.season == season.number)) or season.opened_at
    leaders = statistics.leaderboard(session, ENTRIES + 1, offset, season.number)
    reigns = seasons.crowns(session, season, _REIGNS, 0)
    return {
        "season": view,
        "seasons": seasons.seasons(session, 1000, 0),
        "benchmark": publish(rules_of(season)),
        "live": live,
        "leaders": leaders[:ENTRIES],
        "earlier": max(0, offset - ENTRIES) if offset else None,
        "later": offset + ENTRIES if len(leaders) > ENTRIES else None,
        "reigns": reigns,
        "end": end,
        "chart": chart.draw(reigns, end) if reigns else None,
    }


@router.get("/submissions/{submission_id}")
def entry(store: Database, submission_id: str) -> HTMLResponse:
    with store.reading() as session:
        found = find_submission(session, submission_id)
        view = submissions.describe(session, found)
        runs = submissions.evaluations(session, found, _RUNS, 0)
        holder = holder_before(session, found)
        before = submissions.describe(session, holder) if holder else None
        code, old = (_published(session, each) if each else None for each in (found, holder))
    return render(
        "entry.html",
        root="../",
        entry=view,
        runs=runs,
        before=before,
        code=None if code is None else listing.highlight(code),
        comparable=code is not None and old is not None,
        diff=None if code is None or old is None else listing.compare(old, code),
    )


@router.get("/submissions/{submission_id}/train.py")
def download(store: Database, submission_id: str) -> PlainTextResponse:
    with store.reading() as session:
        found = find_submission(session, submission_id)
        saving = {"Content-Disposition": f'attachment; filename="train_{found.id}.py"'}
        return PlainTextResponse(submissions.code(session, found).code, headers=HEADERS | saving)


def _published(session: Session, submission: Submission) -> str | None:
    try:
        return submissions.code(session, submission).code
    except Failure as failure:
        if failure.code == ErrorCode.code_withheld:
            return None
        raise
