"""`stepjudge serve`."""

from contextlib import ExitStack, suppress
from enum import StrEnum
from typing import Annotated

import typer

from stepjudge import logs, paths
from stepjudge.cli import common
from stepjudge.contract.errors import ErrorCode

_EVALUATOR = "Judge on this worker (repeat it for several), or on the cluster at ray://HOST:PORT."


class Role(StrEnum):
    api = "api"
    daemon = "daemon"
    all = "all"


def serve(
    hparams: common.HparamsName = common.DEFAULT_HPARAMS,
    role: Annotated[Role, typer.Option(help="Serve the API, score the queue, or both.")] = Role.all,
    host: common.Address = "127.0.0.1",
    port: common.Port = 8080,
    sandbox: common.SandboxName = "auto",
    evaluator: Annotated[list[str] | None, typer.Option(metavar="URL", help=_EVALUATOR)] = None,
    log_level: common.LogLevel = logs.Level.INFO,
    log_format: common.LogFormat = logs.Form.TEXT,
) -> None:
    """Run a competition: take submissions, score them, and serve the leaderboard."""
    from filelock import FileLock, Timeout

    from stepjudge.api.server import api_process, listen, serve_api
    from stepjudge.fleet.evaluators.choose import choose_evaluator
    from stepjudge.store.sole_daemon import sole_daemon
    from stepjudge.validator.announcer import announcing
    from stepjudge.validator.daemon import Daemon
    from stepjudge.validator.webhook import Webhook

    log, urls = logs.start(log_level, log_format), evaluator or []
    with suppress(KeyboardInterrupt), common.reporting(), ExitStack() as stack:
        settings = common.read_hparams(hparams)
        store = stack.enter_context(common.open_store(settings, create=True))
        if role is not Role.api:
            try:
                stack.enter_context(FileLock(paths.home() / "daemon.lock", blocking=False))
            except Timeout:
                message = "A daemon is already running with this STEPJUDGE_HOME."
                raise ErrorCode.invalid_option(message) from None
            still_alone = stack.enter_context(sole_daemon(store.engine))
        if role is not Role.daemon:
            listener = stack.enter_context(listen(host, port))
        if role is Role.api:
            serve_api(store, listener)
            return
        if role is Role.all:
            log.info("The API answers once the daemon knows its season.")
        stack.enter_context(announcing(store, Webhook.from_environment()))
        hosts = choose_evaluator(urls, sandbox, log.warning)
        daemon = Daemon(store, settings, sandbox, hosts, urls, still_alone)
        if role is Role.daemon:
            daemon.run()
        else:
            url = store.engine.url.render_as_string(hide_password=False)
            daemon.run(stack.enter_context(api_process(url, listener, log_level, log_format)))
