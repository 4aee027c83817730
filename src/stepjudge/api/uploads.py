"""Reading a request's body, within bounds."""

import asyncio

from fastapi import Request

from stepjudge.contract.errors import ErrorCode

_UPLOAD_SECONDS = 60


async def read_body(request: Request, limit: int) -> bytes:
    """It stops as soon as it has more than `limit` bytes."""
    body = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    break
    except TimeoutError:
        raise ErrorCode.upload_timeout("The upload took too long.") from None
    return bytes(body)
