"""Closing connections that do nothing.

Uvicorn times only the silence after a reply, and any byte stops that timer. So a client that sends
nothing, half a request, or the endless body of a refused one would keep its socket for good.
"""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

_IDLE_SECONDS = 10.0


class ImpatientProtocol(H11Protocol):
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._wait()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer:
            self._timer.cancel()

    def _wait(self) -> None:
        if self._timer:
            self._timer.cancel()
        unsent = self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(_IDLE_SECONDS, self._expire, unsent)

    def _expire(self, unsent_before: int) -> None:
        if unsent := self.transport.get_write_buffer_size():
            alive = unsent != unsent_before  # The client is still taking its reply.
        else:  # A route that reads a body has a deadline of its own.
            alive = bool(self.cycle and not self.cycle.response_complete)
        if alive and self in self.connections:
            self._wait()
        else:
            self.transport.abort()
