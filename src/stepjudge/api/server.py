"""Serving the API, in this process or in a child that ends with it."""

import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from stepjudge import logs, paths
from stepjudge.contract.errors import ErrorCode
from stepjudge.store.database import open_database
from stepjudge.store.transactions import Store

if TYPE_CHECKING:
    import uvicorn
    from fastapi import FastAPI


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        message = f"Can't listen on {host} port {port}: {error.strerror}."
        raise ErrorCode.invalid_option(message) from None
    # Connections inherit it. Without it a small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = f"[{host}]" if ":" in host else host
    port = listener.getsockname()[1]
    logging.getLogger("stepjudge").info("Listening on http://%s:%d", address, port)
    return listener


def serve_api(store: Store, listener: socket.socket) -> None:
    from stepjudge.api.app import create_app

    serve_app(create_app(store, os.environ.get("STEPJUDGE_API_KEY")), listener)


def serve_app(app: "FastAPI", listener: socket.socket) -> None:
    import uvicorn

    uvicorn.Server(configure(app)).run([listener])


def configure(app: "FastAPI") -> "uvicorn.Config":
    import uvicorn

    from stepjudge.api.connections import ImpatientProtocol

    return uvicorn.Config(
        app,
        http=ImpatientProtocol,
        ws="none",
        log_config=None,
        log_level="warning",
        timeout_graceful_shutdown=5,
    )


@contextmanager
def api_process(
    url: str | None, listener: socket.socket, level: logs.Level, form: logs.Form
) -> Iterator[Callable[[], None]]:
    """Requests must not compete with the judge's clock for one interpreter.

    Yields a function that raises if the child has ended.
    """
    command = [sys.executable, "-P", "-m", __name__, str(listener.fileno()), level, form]
    environment = os.environ | {"STEPJUDGE_DATABASE_URL": url or ""}
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.PIPE,
        pass_fds=[listener.fileno()],
        start_new_session=True,
    ) as child:

        def check() -> None:
            if child.poll() is not None:
                raise ErrorCode.judge_failed(f"The API ended with status {child.returncode}.")

        try:
            yield check
        finally:
            child.terminate()
            child.wait()


def _end_with_parent() -> None:
    os.read(0, 1)  # The parent never writes, so this returns when it has gone.
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    logs.start(logs.Level(sys.argv[2]), logs.Form(sys.argv[3]))
    os.nice(10)  # A timed run has first call on the cores.
    with open_database(None, paths.home()) as engine:
        serve_api(Store(engine), socket.socket(fileno=int(sys.argv[1])))
