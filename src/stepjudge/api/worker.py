"""The routes of `stepjudge worker`."""

import hmac
from typing import Annotated

from fastapi import Depends, FastAPI, Header, Request
from fastapi.concurrency import run_in_threadpool

from stepjudge.api.refusals import explain_refusals
from stepjudge.api.uploads import read_body
from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.source import MAX_SOURCE_BYTES
from stepjudge.fleet.worker.jobs import Worker
from stepjudge.fleet.worker.messages import Order, Progress, Receipt, Stopping, WorkerHealth

_MAX_ORDER_BYTES = 8 * MAX_SOURCE_BYTES  # JSON spells a control character in six bytes.

Authorization = Annotated[str | None, Header()]


def create_worker_app(worker: Worker, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None)
    explain_refusals(app)

    async def require_token(authorization: Authorization = None) -> None:
        if not hmac.compare_digest((authorization or "").encode(), f"Bearer {token}".encode()):
            raise ErrorCode.unauthorized("The token (EVAL_AUTH_TOKEN) is missing or wrong.")

    @app.get("/health")
    async def health(authorization: Authorization = None) -> WorkerHealth:
        """A proxy may ask without the token. A caller with the wrong one should hear of it."""
        if authorization is not None:
            await require_token(authorization)
        return WorkerHealth(busy=await run_in_threadpool(worker.busy))

    @app.post("/evaluate", status_code=202, dependencies=[Depends(require_token)])
    async def evaluate(request: Request) -> Receipt:
        if len(body := await read_body(request, _MAX_ORDER_BYTES)) > _MAX_ORDER_BYTES:
            raise ErrorCode.invalid_request(f"The body is over {_MAX_ORDER_BYTES:,} bytes.")
        order = Order.parse(body)
        await run_in_threadpool(worker.post, order)
        return Receipt(job_id=order.job_id)

    @app.get("/eval-status/{job_id}", dependencies=[Depends(require_token)])
    def status(job_id: str, seen: str | None = None) -> Progress:
        return worker.progress(job_id, seen)

    @app.post("/stop/{job_id}", dependencies=[Depends(require_token)])
    def stop(job_id: str) -> Stopping:
        return Stopping(known=worker.stop(job_id))

    return app
