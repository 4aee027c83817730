"""The routes for an operator's monitors."""

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from stepjudge.api import routes
from stepjudge.api.metrics import exposition
from stepjudge.contract.views import Readiness
from stepjudge.store.models import utc_now

router = APIRouter(tags=["monitoring"])


@router.get("/ready", responses={503: {"model": Readiness}})
async def ready(request: Request, response: Response) -> Readiness:
    """200 only if submissions can be stored and judged."""
    readiness: Readiness = await request.app.state.readiness.ask()
    response.status_code = 200 if readiness.ready else 503
    return readiness


@router.get(
    "/metrics", response_class=PlainTextResponse, dependencies=[Depends(routes.require_key)]
)
def metrics(request: Request, store: routes.Database) -> Response:
    """In Prometheus' format."""
    with store.reading() as session:
        text = exposition(session, request.app.state.uploads.metrics, utc_now())
    return Response(text, media_type=CONTENT_TYPE_LATEST)
