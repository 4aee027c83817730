"""From `--evaluator` to an evaluator."""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec

from stepjudge.contract.errors import ErrorCode
from stepjudge.fleet.evaluators.base import Evaluator, Listed
from stepjudge.fleet.evaluators.http import HttpHost
from stepjudge.fleet.evaluators.local import LocalHost


def choose_evaluator(urls: Sequence[str], sandbox: str, notify: Callable[[str], None]) -> Evaluator:
    if not urls:
        return Listed([LocalHost()], remote=False)
    if not any(url.startswith("ray://") for url in urls):
        workers = {host.address: host for host in (HttpHost(url, notify) for url in urls)}
        return Listed(list(workers.values()), remote=True)
    if len(urls) > 1:
        raise ErrorCode.invalid_option("--evaluator takes workers, or one Ray cluster alone.")
    if sandbox == "process":
        raise ErrorCode.invalid_option(
            "In the process sandbox a file could take over the Ray cluster."
        )
    if not (find_spec("ray") and find_spec("grpc")):
        raise ErrorCode.invalid_option('Ray is missing. Install it: pip install "ray[client]"')
    # Read on import. Otherwise a call made while the connection is down would start a Ray here.
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    from stepjudge.fleet.evaluators.ray_cluster import RayCluster

    return RayCluster(urls[0])
