"""Isolation by containers, with limits that the kernel enforces."""

import json
import shlex
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller
from typing import Any

from stepjudge import paths
from stepjudge.contract.errors import ErrorCode, Failure, HostError
from stepjudge.hparams.link import Link
from stepjudge.protocol.messages import Device
from stepjudge.sandbox import base, image, network, node
from stepjudge.sandbox.base import Sandbox, SandboxInstance, Spec
from stepjudge.sandbox.engine import Engine
from stepjudge.sandbox.folders import owner_id
from stepjudge.sandbox.output import Output

OWNER, RUN = "stepjudge.owner", "stepjudge.run"
_RANKS_USER, _OBSERVER_USER = "65534:65534", "65533:65533"
_USAGE_SECONDS = 1


class DockerSandbox(Sandbox):
    name = "docker"
    failure_code = ErrorCode.docker_failed

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.engine = Engine()

    @cached_property
    def _image(self) -> tuple[str, str]:
        return image.find_image(self.engine, self.device)

    def image(self) -> str:
        identity, tag = self._image
        return f"{tag}@{identity}"

    def obstacle(self) -> str | None:
        try:
            self.image()
        except HostError as error:
            return error.message.removesuffix(".")
        return None

    def was_set_up(self) -> bool:
        with suppress(HostError):
            return bool(image.built_images(self.engine, self.device))
        return False

    def shaping_obstacle(self) -> str | None:
        return self._try(_shaping_script(Link("shaped", 10**9)))

    def isolation_obstacle(self) -> str | None:
        link = Link("isolated", 10**9)
        return self._try(f"{network.port_script(link, 0, 1)}\n{network.switch_script(link, 1)}")

    def _try(self, script: str) -> str | None:
        labels = {OWNER: owner_id(paths.home()), RUN: "probe"}  # No such run, so it is swept.
        try:
            _Wiring(self.engine, self._image[0], labels).run(script, network_mode="none")
        except HostError as error:
            return error.message.removesuffix(".")
        return None

    def sweep(self, spec: Spec) -> None:
        # A run's folder is gone once its judge is. Other owners' containers are not even listed.
        for container in self.engine.containers({OWNER: spec.owner}):
            if not spec.folder.with_name(container["Labels"][RUN]).exists():
                self.engine.remove(container["Id"])

    def start(self, spec: Spec) -> SandboxInstance:
        instance = _Containers(self.engine, spec)
        try:
            instance.start(self._image[0])
        except BaseException:
            instance.destroy()
            raise
        return instance


@dataclass(frozen=True)
class _Wiring:
    """Containers that may change the network that they join. No rank is ever in one."""

    engine: Engine
    image_id: str
    labels: dict[str, str]

    def start(self, script: str, **host: str) -> str:
        options = {"image": self.image_id, "user": "0:0", "labels": self.labels}
        command, environment = ["sh", "-ec", script], {"NVIDIA_VISIBLE_DEVICES": "void"}
        privilege = {**host, "cap_add": ["NET_ADMIN"]}
        started = self.engine.create(privilege, command=command, environment=environment, **options)
        self.engine.call("start a container", lambda api: api.start(started))
        return started

    def run(self, script: str, **host: str) -> None:
        container = self.start(script, **host)
        try:
            if self.engine.call("set up the link", lambda api: api.wait(container))["StatusCode"]:
                needs = "sch_tbf, and for isolated ranks veth and bridge"
                raise ErrorCode.docker_failed(f"ip or tc failed. The kernel needs {needs}.")
        finally:
            self.engine.remove(container)


class _Containers(SandboxInstance):
    """One for all ranks, or one for each and another for their switch."""

    def __init__(self, engine: Engine, spec: Spec) -> None:
        self.spec, self.output = spec, Output()
        self._engine = engine
        self._labels = {OWNER: spec.owner, RUN: spec.folder.name}
        self._since = time.time()
        self._ids: list[str] = []
        self._switch: str | None = None
        self._trouble: Failure | None = None
        self._ended = threading.Event()

    def start(self, image_id: str) -> None:
        """The ranks are idle until the judge speaks to them, and by then the link is there."""
        link, count = self.spec.link, len(self.spec.mounts)
        self._ids = [self._start_one(image_id, index) for index in range(count)]
        wiring = _Wiring(self._engine, image_id, self._labels)
        if link.kind == "shaped":
            wiring.run(_shaping_script(link), network_mode=f"container:{self._ids[0]}")
        if link.isolated:
            self._switch = switch = wiring.start("exec sleep infinity", network_mode="none")
            for rank, own in enumerate(self._ids):
                # With the switch's processes in sight, its network is that of process 1.
                joined = {"network_mode": f"container:{own}", "pid_mode": f"container:{switch}"}
                wiring.run(network.port_script(link, rank, 1), **joined)
            self._engine.execute(switch, "0:0", "sh", "-ec", network.switch_script(link, count))
            threading.Thread(target=self._watch, args=[switch], daemon=True).start()

    def _start_one(self, image_id: str, index: int) -> str:
        engine, spec, isolated = self._engine, self.spec, self.spec.link.isolated
        mounts = {name: f"/run/{name}" for name in spec.mounts[index]}
        environment = base.scratch_environment("/tmp", mounts) | network.link_environment(spec.link)
        if not spec.gpus:  # NVIDIA's base images ask for every GPU, and its runtime obliges.
            environment["NVIDIA_VISIBLE_DEVICES"] = "void"
        filtered = [node.__name__, json.dumps({"module": spec.module, "nodes": []})]
        container = engine.create(
            _host_config(spec, index),
            image=image_id,
            command=["python", "-P", "-m", *(filtered if isolated else [spec.module])],
            user=_RANKS_USER,
            hostname="localhost",
            working_dir="/tmp",
            environment=environment | spec.environment,
            labels=self._labels,
        )
        stream = engine.call("attach", lambda api: api.attach(container, stream=True))
        self.output.follow(_until_broken(stream), index if isolated else None)
        engine.call("start the container", lambda api: api.start(container))
        return container

    def running(self) -> bool:
        return self.output.all_open()

    def port_bytes(self) -> list[network.Port]:
        # As another user, so that the ranks can't tamper with it.
        read = _OBSERVER_USER, "cat", "/proc/net/dev"
        if self._switch:  # No rank can reach it, so a failure is the host's.
            return network.ports_in(self._engine.execute(self._switch, *read))
        with suppress(HostError):  # The ranks may have used up the process limit.
            return network.ports_in(self._engine.execute(self._ids[0], *read))
        return []

    def breach(self) -> Failure | None:
        if isinstance(self._trouble, HostError):
            raise self._trouble
        return self._trouble or super().breach()

    def autopsy(self) -> Failure | None:
        ours = [*self._ids, *filter(None, [self._switch])]
        filters = {"container": ours, "event": ["oom", "kill"]}
        window = {"since": f"{self._since:.3f}", "until": f"{time.time():.3f}"}
        events = self._engine.call(
            "list events", lambda api: list(api.events(**window, filters=filters, decode=True))
        )
        actions = {event["Action"] for event in events}
        if "kill" in actions:
            raise ErrorCode.docker_failed("The container was stopped from outside in mid-run.")
        if "oom" in actions:
            return base.out_of_memory(self.spec.resources)
        # A few may have gone since the kernel refused one more.
        if self._usage()[1] >= 0.9 * self.spec.resources.process_limit:
            return base.too_many_processes(self.spec.resources)
        return self.breach()

    def destroy(self) -> None:
        self._ended.set()
        # By label: a signal may have come between creating a container and learning its id.
        for container in self._engine.containers(self._labels):
            self._engine.remove(container["Id"])
        self.output.wait(5)

    def _watch(self, switch: str) -> None:
        """The kernel holds each container to the limits, which are for all of them together."""
        limits = self.spec.resources
        while not self._trouble and not self._ended.wait(_USAGE_SECONDS):
            memory, processes = self._usage()
            if memory > limits.memory_limit:
                self._trouble = base.out_of_memory(limits)
            elif processes > limits.process_limit:
                self._trouble = base.too_many_processes(limits)
            # Without the switch, the ranks would only wait. None of them can reach it.
            with suppress(HostError):
                if not self._engine.call(
                    "list", methodcaller("containers", filters={"id": switch})
                ):
                    self._trouble = ErrorCode.docker_failed("The link's switch stopped in mid-run.")

    def _usage(self) -> tuple[int, int]:
        """Bytes that the kernel can't drop, and processes and threads."""
        memory = processes = 0
        for container in self._ids:
            with suppress(HostError):  # The container may have just ended. The engine has not.
                ask = methodcaller("stats", container, stream=False, one_shot=True)
                usage = self._engine.call("report usage", ask)
                used = usage.get("memory_stats", {})
                cached = (used.get("stats", {}).get(f"{k}_file", 0) for k in ("active", "inactive"))
                memory += used.get("usage", 0) - sum(cached)
                processes += usage.get("pids_stats", {}).get("current", 0)
        return memory, processes


def _shaping_script(link: Link) -> str:
    return shlex.join(["tc", *network.shaping_arguments(link)])


def _host_config(spec: Spec, index: int) -> dict[str, Any]:
    resources = spec.resources
    binds = {f"/run/{name}": path for name, path in spec.mounts[index].items()}
    binds["/etc/hosts"] = network.write_hosts(spec.folder, len(spec.mounts))
    config = {
        "network_mode": "none",
        # The engine's init would be outside the system-call filter, and a rank could drive it.
        "init": not spec.link.isolated,
        "mem_limit": resources.memory_limit,
        "memswap_limit": resources.memory_limit,
        "oom_score_adj": 1000,  # If the host runs out first, the judge must survive.
        "shm_size": resources.shm_size,
        "pids_limit": resources.process_limit,
        "ulimits": [
            {"Name": name, "Soft": limit, "Hard": limit}
            for name, limit in {"core": 0, "nofile": base.open_files()}.items()
        ],
        # exec, since compiled kernels are loaded from here.
        "tmpfs": {"/tmp": f"rw,exec,nosuid,nodev,mode=1777,size={resources.scratch_size}"},
        "mounts": [
            {"Type": "bind", "Source": str(path), "Target": target, "ReadOnly": True}
            for target, path in binds.items()
        ],
    }
    if gpus := spec.gpus_of(index):
        # The engine takes ids or a count, never both.
        which = {"device_ids": list(gpus.ids)} if gpus.ids else {"count": gpus.count}
        config["device_requests"] = [{**which, "capabilities": [["gpu"]]}]
        # NVIDIA's hook grants these behind the engine's back, and a reload of systemd undoes that.
        config["devices"] = [f"{device}:{device}:rw" for device in gpus.device_nodes()]
    return config


def _until_broken(stream: Iterator[bytes]) -> Iterator[bytes]:
    with suppress(Exception):  # If the engine has gone, the next call says so.
        yield from stream
