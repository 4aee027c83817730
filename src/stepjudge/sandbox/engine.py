"""Calls to the Docker engine, each under our own deadline.

The SDK's timeout doesn't cover waits, streams or exec, and a kill can hang after a GPU fault.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from stepjudge.contract.errors import ErrorCode, Failure

T = TypeVar("T")

DEADLINE_SECONDS = 60.0


class Engine:
    def __init__(self) -> None:
        self.address = os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"

    @cached_property
    def api(self) -> Any:
        """The SDK's low-level client, which never pulls an image unasked."""
        if not self.address.startswith("unix://"):
            raise _failed(f"DOCKER_HOST is {self.address}, and only a local engine will do")
        if not Path(self.address.removeprefix("unix://")).exists():
            raise _failed(f"There is no Docker engine at {self.address}. Install and start one")
        import docker

        return self._within(DEADLINE_SECONDS / 6, "answer", lambda: docker.APIClient(self.address))

    def call(self, what: str, action: Callable[[Any], T], seconds: float | None = None) -> T:
        """`what` completes "the engine failed to"."""
        api = self.api
        return self._within(seconds or DEADLINE_SECONDS, what, lambda: action(api))

    def _within(self, seconds: float, what: str, action: Callable[[], T]) -> T:
        outcome: Future[T] = Future()

        def work() -> None:
            try:
                outcome.set_result(action())
            except Exception as error:
                outcome.set_exception(error)

        # A daemon thread, so that a call that never returns can't keep the judge from exiting.
        threading.Thread(target=work, daemon=True).start()
        try:
            return outcome.result(seconds)
        except Exception as error:  # The SDK lets through errors of requests, urllib3 and sockets.
            cause = getattr(error, "explanation", None) or error
            cause = cause if outcome.done() else f"no reply in {seconds:g} s"
            raise _failed(
                f"The Docker engine at {self.address} failed to {what}: {cause}"
            ) from error


def _failed(message: str) -> Failure:
    return ErrorCode.docker_failed(f"{message.rstrip('. ')}.")
