"""Posting a new crown, or a host that is out of service, to the operator's URL.

Whoever has that URL can post there. So it comes from the environment alone, and no message has it.
"""

import asyncio
import os
import time

import httpx

from stepjudge.contract.errors import ErrorCode
from stepjudge.logs import log
from stepjudge.store.models import Event

_TIMEOUT_SECONDS = 10.0
_WAITS = (2.0, 10.0, 60.0, 300.0, 900.0)
_TEXTS = {
    "crown": "{miner} holds the crown with {subject}, at an MFU of {score:.2f}%.",
    "host_out": "{subject} is out. {reason}",
    "host_offline": "{subject} is offline. {reason}",
}


class Webhook:
    def __init__(self, url: str) -> None:
        try:
            self._url = httpx.URL(url)
            has_address = bool(self._url.host) and 0 <= (self._url.port or 0) <= 65535
            usable = self._url.scheme in ("http", "https") and has_address
        except (httpx.InvalidURL, ValueError):
            usable = False
        if not usable:
            message = "STEPJUDGE_WEBHOOK_URL is not an http:// or https:// URL."
            raise ErrorCode.invalid_option(message)
        self._failures, self._due = 0, 0.0

    @classmethod
    def from_environment(cls) -> "Webhook | None":
        url = os.environ.get("STEPJUDGE_WEBHOOK_URL", "").strip()
        return cls(url) if url else None

    def tell(self, event: Event) -> bool:
        """False while the event is still to be tried again."""
        if event.kind not in _TEXTS:
            return True
        if time.monotonic() < self._due:
            return False
        if trouble := self._post(event):
            again = self._failures < len(_WAITS)
            plan = (
                f"It is tried again in {_WAITS[self._failures]:g} s" if again else "It is dropped"
            )
            log.warning("The webhook didn't take event %d: %s. %s.", event.id, trouble, plan)
            if again:
                self._due = time.monotonic() + _WAITS[self._failures]
                self._failures += 1
                return False
        self._failures = 0
        return True

    def _post(self, event: Event) -> str | None:
        async def send() -> int:
            text = _TEXTS[event.kind].format(subject=event.subject, **event.details)
            async with (
                httpx.AsyncClient(timeout=None) as client,
                client.stream("POST", self._url, json={"text": text, **event.as_json()}) as reply,
            ):
                return reply.status_code

        try:
            # httpx's timeout is for each read, and a reply can trickle for ever.
            status = asyncio.run(asyncio.wait_for(send(), _TIMEOUT_SECONDS))
        except Exception as error:
            return type(error).__name__
        return None if httpx.codes.is_success(status) else f"HTTP {status}"
