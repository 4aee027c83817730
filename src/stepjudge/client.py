"""Talking to a validator's API, or to a worker. Internal."""

import os
import re
from typing import Any, Literal, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from stepjudge.contract.errors import ConfigError, ErrorCode, Failure, HostError, SubmissionError
from stepjudge.contract.text import one_line
from stepjudge.contract.views import Refusal, SubmissionView

T = TypeVar("T")

_FILES_FAULT = (409, 413, 422, 429)
# A proxy in the environment would be sent the token in the clear, and could not deliver it.
_DIRECT = dict.fromkeys(f"all://{host}" for host in ("127.0.0.1", "[::1]", "localhost"))


class Client:
    """Every failure leaves here as a Failure. A HostError means that trying again may help."""

    def __init__(
        self,
        url: str,
        token: str | None = None,
        timeout: float = 60,
        server: Literal["validator", "worker"] = "validator",
    ) -> None:
        self.url, self._server = url, server
        headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        if server == "validator" and (key := os.environ.get("STEPJUDGE_API_KEY")):
            headers["X-API-Key"] = key.strip()
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise ErrorCode.unauthorized("The token or the API key has stray characters.")
        try:
            self._http = httpx.Client(
                base_url=url, headers=headers, timeout=timeout, mounts=_DIRECT
            )
            base = self._http.base_url
            # The system would take a port that is too high for another, and send the token there.
            has_address = bool(base.host) and 0 <= (base.port or 0) <= 65535
            usable = base.scheme in ("http", "https") and has_address
        except httpx.InvalidURL:
            usable = False
        if not usable:
            raise ErrorCode.invalid_option(f"{url!r} is not an http:// or https:// URL.")

    def get(self, path: str, kind: type[T], /, **query: int | str) -> T:
        return self._request("GET", path, kind, params=query)

    def post(self, path: str, kind: type[T], content: bytes, **query: str) -> T:
        return self._request("POST", path, kind, params=query, content=content)

    def cancel(self, identity: str) -> SubmissionView:
        return self.post(f"{submission_path(identity)}/cancel", SubmissionView, b"")

    def _request(self, method: str, path: str, kind: type[T], **options: Any) -> T:
        try:
            response = self._http.request(method, path, **options)
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise ErrorCode.unreachable(f"Can't reach {self.url}: {cause}") from None
        try:
            if response.is_success:
                return TypeAdapter(kind).validate_json(response.content)
            raise _failure(response.status_code, Refusal.model_validate_json(response.content))
        except ValidationError:
            answer = f"HTTP {response.status_code}, and not as a {self._server} does"
            raise ErrorCode.unreachable(f"{self.url} answered {answer}.") from None


def submission_path(identity: str) -> str:
    """An ID that passes is also fit to be part of a file's name."""
    if not re.fullmatch(r"[0-9a-f]{1,32}", identity):
        raise ErrorCode.not_found(f"There is no submission {one_line(identity, 40)!r}.")
    return f"/api/submissions/{identity}"


def _failure(status: int, refusal: Refusal) -> Failure:
    owner = HostError if status >= 500 else ConfigError
    details = refusal.model_dump(exclude={"error_code", "detail"}, exclude_none=True)
    kind = SubmissionError if status in _FILES_FAULT else owner
    return kind(refusal.error_code, refusal.detail, **details)
