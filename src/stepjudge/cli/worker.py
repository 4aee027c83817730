"""`stepjudge worker`."""

import os
from contextlib import closing, suppress
from typing import Annotated

import typer

from stepjudge import logs, paths
from stepjudge.cli import common

_HPARAMS = "A benchmark to allow (repeat it for several). Without any, the bundled ones."


def worker(
    hparams: Annotated[list[str] | None, typer.Option(metavar="NAME|PATH", help=_HPARAMS)] = None,
    host: common.Address = "127.0.0.1",
    port: common.Port = 8000,
    sandbox: common.SandboxName = "auto",
    log_level: common.LogLevel = logs.Level.INFO,
    log_format: common.LogFormat = logs.Form.TEXT,
) -> None:
    """Judge files for whoever has the token in EVAL_AUTH_TOKEN, one at a time."""
    from stepjudge.api.server import listen, serve_app
    from stepjudge.api.worker import create_worker_app
    from stepjudge.fleet.worker.jobs import Worker
    from stepjudge.fleet.worker.messages import read_token
    from stepjudge.fleet.worker.terms import Terms
    from stepjudge.hparams.file import load_hparams

    log = logs.start(log_level, log_format)
    with suppress(KeyboardInterrupt), common.reporting():
        token = read_token()
        paths.home()  # It raises if that is unusable.
        names = hparams or sorted(path.stem for path in paths.bundled("hparams").glob("*.json"))
        terms = Terms([load_hparams(name) for name in names], sandbox)
        terms.choose_sandboxes(log.info)
        with listen(host, port) as listener, closing(Worker(terms.admit)) as jobs:
            os.nice(10)  # Only this thread and its offspring: requests yield to the ranks.
            serve_app(create_worker_app(jobs, token), listener)
