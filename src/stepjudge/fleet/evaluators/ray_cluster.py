"""Evaluating on a Ray cluster. Ray says which nodes are alive, and places an actor on each.

The actor reserves its whole node. It is detached, so its job outlives the daemon, and resident,
so no job waits for a Python to start.
"""

import logging
import signal
from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import ActorDiedError, ActorUnschedulableError, GetTimeoutError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from stepjudge.contract.errors import ErrorCode, HostError
from stepjudge.fleet.evaluators.remote import CALL_SECONDS, RemoteHost
from stepjudge.fleet.worker.actor import WorkerActor
from stepjudge.fleet.worker.messages import Order, Progress

_NAMESPACE = "stepjudge"
_ACTOR = ray.remote(WorkerActor)  # Once: the head keeps every class that it is sent.


class RayCluster:
    remote = True

    def __init__(self, url: str) -> None:
        self._url, self._connected = url, False
        logging.getLogger("stepjudge").info("Connecting to %s.", url)  # It can take minutes.

    def hosts(self) -> Sequence["RayHost"]:
        """Every live node that has CPUs. A head that is started without any is not one."""
        try:
            if not self._connected:
                try:
                    self._connect()
                except ConnectionAbortedError:  # The head's fork for a new client can crash.
                    self._connect()
                self._connected = True
            nodes = ray.nodes()
        except Exception as error:  # Ray's client has no base class for these.
            self._connected = False
            raise ErrorCode.unreachable(f"Can't reach {self._url}: {error}") from error
        return [RayHost(node) for node in nodes if node["Alive"] and node["Resources"].get("CPU")]

    def _connect(self) -> None:
        ray.shutdown()
        ours = signal.getsignal(signal.SIGTERM)
        try:
            quiet = {"log_to_driver": False, "logging_level": logging.ERROR}
            ray.init(self._url, namespace=_NAMESPACE, **quiet)
        finally:
            signal.signal(signal.SIGTERM, ours)  # Ray's own would exit with status 15.


class RayHost(RemoteHost):
    def __init__(self, node: dict[str, Any]) -> None:
        self.address = f"Ray node {node['NodeID'][:12]} at {node['NodeManagerAddress']}"
        self._node = node
        self._actor: Any = None

    def post(self, order: Order) -> None:
        self._call("post", order.model_dump_json())

    def progress(self, job_id: str, seen: str) -> Progress:
        return Progress.model_validate_json(self._call("progress", job_id, seen))

    def stop(self, job_id: str) -> bool:
        return bool(self._call("stop", job_id))

    def busy(self) -> bool:
        return bool(self._call("busy"))

    def _call(self, method: str, *arguments: str) -> Any:
        try:
            self._actor = self._actor or self._find_or_place()
            call = self._actor.call.remote(method, *arguments)
            answer, refusal = ray.get(call, timeout=CALL_SECONDS)
        except (ActorDiedError, ActorUnschedulableError) as error:
            self._actor = None
            raise ErrorCode.host_lost(f"The worker on {self.address} died: {error}") from error
        except GetTimeoutError:
            message = f"{self.address} doesn't answer. Does another Ray job hold its CPUs or GPUs?"
            raise ErrorCode.unreachable(message) from None
        except Exception as error:
            self._actor = None  # A handle is void once the client has reconnected.
            raise ErrorCode.unreachable(f"Can't reach {self.address}: {error}") from error
        if refusal:
            raise HostError(*refusal)
        return answer

    def _find_or_place(self) -> Any:
        identity, resources = self._node["NodeID"], self._node["Resources"]
        options = {
            "name": identity,
            "get_if_exists": True,
            "lifetime": "detached",
            "num_cpus": resources["CPU"],
            "num_gpus": resources.get("GPU", 0),
            "max_concurrency": 4,  # A dead daemon's call may still be held.
            "scheduling_strategy": NodeAffinitySchedulingStrategy(identity, soft=False),
        }
        return _ACTOR.options(**options).remote()
