"""How failures become responses."""

import logging

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from stepjudge.contract.errors import ErrorCode, Failure, Owner
from stepjudge.contract.text import plain
from stepjudge.contract.views import Refusal

_STATUSES: dict[str, int] = {
    ErrorCode.unauthorized: 401,
    ErrorCode.code_withheld: 403,
    ErrorCode.not_yours: 403,
    ErrorCode.not_open: 403,
    ErrorCode.not_allowed: 403,
    ErrorCode.not_found: 404,
    ErrorCode.unknown_job: 404,
    ErrorCode.upload_timeout: 408,
    ErrorCode.duplicate: 409,
    ErrorCode.already_judged: 409,
    ErrorCode.code_too_large: 413,
    ErrorCode.too_soon: 429,
    ErrorCode.rate_limited: 429,
    ErrorCode.busy: 429,
}
_BY_OWNER = {Owner.SUBMISSION: 422, Owner.OPERATOR: 400, Owner.HOST: 503}
REFUSED = (Failure, RequestValidationError, ClientDisconnect, OperationalError, PoolTimeout)


def explain_refusals(app: FastAPI) -> None:
    for kind in REFUSED:
        app.add_exception_handler(kind, refuse)
    app.add_exception_handler(404, refuse)
    app.add_exception_handler(405, _refuse_method)


async def _refuse_method(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, HTTPException)
    detail = f"This route doesn't take {request.method}."
    refusal = Refusal(error_code=ErrorCode.invalid_request, detail=plain(detail))
    return JSONResponse(refusal.model_dump(), error.status_code, error.headers)


async def refuse(request: Request, error: Exception) -> JSONResponse:
    failure = as_failure(error)
    if isinstance(error, OperationalError | PoolTimeout):
        cause = getattr(error, "orig", error)  # The whole error quotes the values, such as code.
        logging.getLogger("stepjudge").warning("The database is unavailable: %s", cause)
    refusal = Refusal(error_code=failure.code, detail=plain(failure.message), **failure.details)
    wait = refusal.retry_after_seconds
    return JSONResponse(
        refusal.model_dump(),
        _STATUSES.get(failure.code, _BY_OWNER[failure.owner]),
        {"Retry-After": str(wait)} if wait else None,
    )


def as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, RequestValidationError):
        problems = [f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors()]
        return ErrorCode.invalid_request("; ".join(problems))
    if isinstance(error, HTTPException):
        return ErrorCode.not_found("There is no such route or submission.")
    if isinstance(error, ClientDisconnect):
        return ErrorCode.invalid_request("The upload was cut off.")
    if isinstance(error, OperationalError | PoolTimeout):
        return ErrorCode.database_failed("The database is unavailable. Try again shortly.")
    return ErrorCode.judge_failed("The validator failed.")
