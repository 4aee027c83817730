"""Calls to the Docker engine, each under our own deadline.

The SDK's timeout doesn't cover waits, streams or exec, and a kill can hang after a GPU fault.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from stepjudge.contract.errors import ErrorCode, Failure

T = TypeVar("T")

DEADLINE_SECONDS = 60.0
_CONFINED = {
    "cap_drop": ["ALL"],
    "security_opt": ["no-new-privileges"],
    "read_only": True,
    "ipc_mode": "private",
    # The judge reads the output as it comes and keeps only its end. None of it goes to disk.
    "log_config": {"type": "none"},
}


class Engine:
    @cached_property
    def address(self) -> str:
        """As Docker's own command finds it: DOCKER_HOST, or else the current context's."""
        if named := os.environ.get("DOCKER_HOST"):
            return named
        from docker.context import ContextAPI

        try:
            context = ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
        except Exception as error:  # The SDK raises nothing narrower.
            raise _failed(f"Can't read the current Docker context: {error}") from error
        if context is None or not context.Host:
            raise _failed("The current Docker context doesn't exist. See `docker context ls`")
        return str(context.Host).replace("http+unix:", "unix:")

    @cached_property
    def api(self) -> Any:
        """The SDK's low-level client, which never pulls an image unasked."""
        if not self.address.startswith("unix://"):
            raise _failed(f"The Docker engine is at {self.address}, and only a local one will do")
        if not Path(self.address.removeprefix("unix://")).exists():
            raise _failed(f"There is no Docker engine at {self.address}. Install and start one")
        import docker

        return self._within(DEADLINE_SECONDS / 6, "answer", lambda: docker.APIClient(self.address))

    def call(self, what: str, action: Callable[[Any], T], seconds: float | None = None) -> T:
        """`what` completes "the engine failed to"."""
        api = self.api
        return self._within(seconds or DEADLINE_SECONDS, what, lambda: action(api))

    def create(self, host: dict[str, Any], **options: Any) -> str:
        """A confined container, not yet started."""

        def create(api: Any) -> Any:
            config = api.create_host_config(**_CONFINED, **host)
            # The client's proxy settings may hold a password.
            return api.create_container(host_config=config, use_config_proxy=False, **options)

        return str(self.call("create a container", create)["Id"])

    def execute(self, container: str, user: str, *command: str) -> str:
        """Run a command in a container, and return what it printed. It raises if that fails."""

        def execute(api: Any) -> str:
            process = api.exec_create(container, list(command), user=user)
            output: str = api.exec_start(process).decode(errors="replace")
            if api.exec_inspect(process)["ExitCode"]:
                raise RuntimeError(output.strip()[-300:])
            return output

        return self.call(f"run {command[0]}", execute)

    def containers(self, labels: dict[str, str]) -> list[dict[str, Any]]:
        filters = {"label": [f"{key}={value}" for key, value in labels.items()]}
        return list(self.call("list containers", lambda a: a.containers(all=True, filters=filters)))

    def remove(self, container: str) -> None:
        from docker.errors import APIError, NotFound

        def remove(api: Any) -> None:
            with suppress(NotFound):
                api.remove_container(container, v=True, force=True)

        # The engine gives up after some seconds, and freeing much memory can take longer.
        failed, stop = retry_if_exception_type(APIError), stop_after_delay(DEADLINE_SECONDS - 1)
        patiently = retry(retry=failed, stop=stop, wait=wait_fixed(0.5), reraise=True)
        self.call(f"remove the container {container[:12]}", patiently(remove))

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
