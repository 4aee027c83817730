"""The routes: reading for everyone, and submitting for miners."""

import hmac
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import APIKeyHeader, HTTPAuthorizationCredentials, HTTPBearer

from stepjudge.api import statistics, submissions
from stepjudge.contract import views
from stepjudge.contract.errors import ErrorCode
from stepjudge.store.models import utc_now
from stepjudge.store.transactions import Store
from stepjudge.validator import stops
from stepjudge.validator.admin import find_submission
from stepjudge.validator.miners import authenticate

Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
SeasonNumber = Annotated[int | None, Query(ge=1, le=10**9, description="By default the current.")]


async def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


Database = Annotated[Store, Depends(_store)]


async def require_key(
    request: Request,
    given: Annotated[str | None, Depends(APIKeyHeader(name="X-API-Key", auto_error=False))],
) -> None:
    key = request.app.state.api_key
    if key and not hmac.compare_digest((given or "").encode(), key.encode()):
        raise ErrorCode.unauthorized("This server wants its X-API-Key (STEPJUDGE_API_KEY).")


def _miner(
    store: Database,
    given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> int:
    with store.reading() as session:
        if given and (miner := authenticate(session, given.credentials)):
            return miner.uid
    raise ErrorCode.unauthorized("The token (STEPJUDGE_TOKEN) is missing, wrong or revoked.")


MinerUid = Annotated[int, Depends(_miner)]
_REFUSALS: dict[int | str, dict[str, Any]] = {"4XX": {"model": views.Refusal}}

health = APIRouter(tags=["reading"])
public = APIRouter(tags=["reading"], dependencies=[Depends(require_key)], responses=_REFUSALS)
miners = APIRouter(tags=["miners"], responses=_REFUSALS)


@health.get("/health")
async def is_healthy() -> views.Health:
    return views.Health()


@public.get("/leaderboard")
def leaderboard(
    store: Database, limit: Limit = 50, offset: Offset = 0, season: SeasonNumber = None
) -> list[views.LeaderboardEntry]:
    """The crown's holder first, then the rest by score."""
    with store.reading() as session:
        return statistics.leaderboard(session, limit, offset, season)


@public.get("/api/stats/overview")
def overview(store: Database) -> views.Overview:
    with store.reading() as session:
        return statistics.overview(session, utc_now())


@public.get("/api/stats/validator")
def validator(store: Database) -> views.ValidatorStats:
    with store.reading() as session:
        return statistics.validator(session, utc_now())


@public.get("/api/stats/recent")
def recent(store: Database, limit: Limit = 20, offset: Offset = 0) -> list[views.RecentEntry]:
    """Newest first."""
    with store.reading() as session:
        return statistics.recent(session, limit, offset)


@public.get("/api/stats/history")
def history(store: Database, limit: Limit = 100, offset: Offset = 0) -> list[views.HistoryPoint]:
    """The best score after each of the latest ranked submissions. `offset` goes back in time."""
    with store.reading() as session:
        return statistics.history(session, limit, offset)


@public.get("/api/stats/queue")
def queue(store: Database) -> views.QueueStats:
    with store.reading() as session:
        return statistics.queue(session)


@public.get("/api/stats/threshold")
def threshold(store: Database) -> views.ThresholdStats:
    with store.reading() as session:
        return statistics.threshold(session, utc_now())


@public.get("/api/submissions/{submission_id}")
def submission(store: Database, submission_id: str) -> views.SubmissionView:
    with store.reading() as session:
        return submissions.describe(session, find_submission(session, submission_id))


@public.get("/api/submissions/{submission_id}/evaluations")
def evaluations(
    store: Database, submission_id: str, limit: Limit = 100, offset: Offset = 0
) -> list[views.Evaluation]:
    """Oldest first, with no logs and no seeds."""
    with store.reading() as session:
        found = find_submission(session, submission_id)
        return submissions.evaluations(session, found, limit, offset)


@public.get("/api/submissions/{submission_id}/code")
def code(store: Database, submission_id: str) -> views.CodeView:
    """Withheld (403) until the submission has been judged."""
    with store.reading() as session:
        return submissions.code(session, find_submission(session, submission_id))


@miners.get("/api/submissions")
def own_submissions(
    store: Database, miner_uid: MinerUid, limit: Limit = 20, offset: Offset = 0
) -> list[views.SubmissionView]:
    """The token's miner's, of every season, newest first."""
    with store.reading() as session:
        return submissions.of_miner(session, miner_uid, limit, offset)


@miners.get("/api/submissions/{submission_id}/diagnosis")
def diagnosis(store: Database, miner_uid: MinerUid, submission_id: str) -> views.Diagnosis:
    """Every verdict in full, for the miner who submitted it."""
    with store.reading() as session:
        found = find_submission(session, submission_id)
        if found.miner_uid != miner_uid:
            raise ErrorCode.not_yours("Only its own miner can see a submission's diagnosis.")
        return submissions.diagnose(session, found)


@miners.post("/api/submissions/{submission_id}/cancel")
def cancel(store: Database, miner_uid: MinerUid, submission_id: str) -> views.SubmissionView:
    """Withdraw your own file while it has no result, and stop its run. Your wait stands."""
    with store.writing() as session:
        found = find_submission(session, submission_id)
        stops.cancel(session, found, miner_uid, utc_now())
        return submissions.describe(session, found)


_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


@miners.post(
    "/api/submissions",
    status_code=201,
    openapi_extra={"requestBody": {"required": True, "content": _FILE}},
)
async def submit(
    request: Request, store: Database, miner_uid: MinerUid, name: str = "train.py"
) -> views.SubmissionView:
    """The body is the file itself. The token is checked before any of it is read."""
    identity = await request.app.state.uploads.take(request, miner_uid, name)
    return await run_in_threadpool(submission, store, identity)
