"""Isolation by a container, with limits that the kernel enforces."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from stepjudge import paths
from stepjudge.contract.errors import ErrorCode, Failure, HostError
from stepjudge.hparams.link import Link
from stepjudge.protocol.messages import Device
from stepjudge.sandbox import base, image, network
from stepjudge.sandbox.base import Output, Sandbox, SandboxInstance, Spec
from stepjudge.sandbox.engine import DEADLINE_SECONDS, Engine
from stepjudge.sandbox.folders import owner_id

OWNER, RUN = "stepjudge.owner", "stepjudge.run"
_RANKS_USER, _OBSERVER_USER = "65534:65534", "65533:65533"
_CONFINED = {
    "cap_drop": ["ALL"],
    "security_opt": ["no-new-privileges"],
    "read_only": True,
    "ipc_mode": "private",
    # The judge reads the output as it comes and keeps only its end. None of it goes to disk.
    "log_config": {"type": "none"},
}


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
        labels = {OWNER: owner_id(paths.home()), RUN: "probe"}  # No such run, so it is swept.
        try:
            _shape(self.engine, self._image[0], "none", Link("shaped", 10**9), labels)
        except HostError as error:
            return error.message.removesuffix(".")
        return None

    def sweep(self, spec: Spec) -> None:
        # A run's folder is gone once its judge is. Other owners' containers are not even listed.
        for container in _containers(self.engine, {OWNER: spec.owner}):
            if not spec.folder.with_name(container["Labels"][RUN]).exists():
                _remove(self.engine, container["Id"])

    def start(self, spec: Spec) -> SandboxInstance:
        instance = _Container(self.engine, spec)
        try:
            instance.start(self._image[0])
        except BaseException:
            instance.destroy()
            raise
        return instance


class _Container(SandboxInstance):
    def __init__(self, engine: Engine, spec: Spec) -> None:
        self.spec = spec
        self.output = Output(())
        self._engine = engine
        self._labels = {OWNER: spec.owner, RUN: spec.folder.name}
        self._since = time.time()

    def start(self, image_id: str) -> None:
        engine, spec = self._engine, self.spec
        mounts = {name: f"/run/{name}" for name in spec.mounts}
        environment = base.scratch_environment("/tmp", mounts) | network.link_environment(spec.link)
        if not spec.gpus:  # NVIDIA's base images ask for every GPU, and its runtime obliges.
            environment["NVIDIA_VISIBLE_DEVICES"] = "void"
        self._id = _create(
            engine,
            _host_config(spec, mounts),
            image=image_id,
            command=["python", "-P", "-m", spec.module],
            user=_RANKS_USER,
            hostname="localhost",
            working_dir="/tmp",
            environment=environment | spec.environment,
            labels=self._labels,
        )
        stream = engine.call("attach", lambda api: api.attach(self._id, stream=True))
        self.output = Output(_until_broken(stream))
        engine.call("start the container", lambda api: api.start(self._id))
        if spec.link.kind == "shaped":  # The ranks are idle until the judge speaks to them.
            _shape(engine, image_id, f"container:{self._id}", spec.link, self._labels)

    def running(self) -> bool:
        return not self.output.wait(0)

    def link_bytes(self) -> int | None:
        def read(api: Any) -> bytes:
            # As another user, so that the ranks can't tamper with it.
            command = api.exec_create(self._id, ["cat", "/proc/net/dev"], user=_OBSERVER_USER)
            return bytes(api.exec_start(command))

        with suppress(HostError):  # The ranks may have used up the process limit.
            return network.loopback_bytes(self._engine.call("count bytes", read).decode())
        return None

    def autopsy(self) -> Failure | None:
        filters = {"container": self._id, "event": ["oom", "kill"]}
        window = {"since": f"{self._since:.3f}", "until": f"{time.time():.3f}"}
        events = self._engine.call(
            "list events", lambda api: list(api.events(**window, filters=filters, decode=True))
        )
        actions = {event["Action"] for event in events}
        if "kill" in actions:
            raise ErrorCode.docker_failed("The container was stopped from outside in mid-run.")
        if "oom" in actions:
            return base.out_of_memory(self.spec.resources)
        with suppress(HostError):  # The container may have just ended. The engine has not.
            usage = self._engine.call(
                "report usage", lambda api: api.stats(self._id, stream=False, one_shot=True)
            )
            limit = self.spec.resources.process_limit
            # A few may have gone since the kernel refused one more.
            if usage.get("pids_stats", {}).get("current", 0) >= 0.9 * limit:
                return base.too_many_processes(self.spec.resources)
        return self.breach()

    def destroy(self) -> None:
        # By label: a signal may have come between creating a container and learning its id.
        for container in _containers(self._engine, self._labels):
            _remove(self._engine, container["Id"])
        self.output.wait(5)


def _host_config(spec: Spec, mounts: dict[str, str]) -> dict[str, Any]:
    resources = spec.resources
    binds = {mounts[name]: path for name, path in spec.mounts.items()}
    binds["/etc/hosts"] = network.write_hosts(spec.folder)
    config = {
        "network_mode": "none",
        "init": True,
        "mem_limit": resources.memory_limit,
        "memswap_limit": resources.memory_limit,
        "oom_score_adj": 1000,  # If the host runs out first, the judge must survive.
        "shm_size": resources.shm_size,
        "pids_limit": resources.process_limit,
        "ulimits": [{"Name": "core", "Soft": 0, "Hard": 0}],
        # exec, since compiled kernels are loaded from here.
        "tmpfs": {"/tmp": f"rw,exec,nosuid,nodev,mode=1777,size={resources.scratch_size}"},
        "mounts": [
            {"Type": "bind", "Source": str(path), "Target": target, "ReadOnly": True}
            for target, path in binds.items()
        ],
    }
    if gpus := spec.gpus:
        # The engine takes ids or a count, never both.
        which = {"device_ids": list(gpus.ids)} if gpus.ids else {"count": gpus.count}
        config["device_requests"] = [{**which, "capabilities": [["gpu"]]}]
    return config


def _create(engine: Engine, host: dict[str, Any], **options: Any) -> str:
    def create(api: Any) -> Any:
        config = api.create_host_config(**_CONFINED, **host)
        # The client's proxy settings may hold a password.
        return api.create_container(host_config=config, use_config_proxy=False, **options)

    return str(engine.call("create a container", create)["Id"])


def _shape(
    engine: Engine, image_id: str, network_mode: str, link: Link, labels: dict[str, str]
) -> None:
    """Only this short-lived container may change the network that it joins."""
    shaper = _create(
        engine,
        {"network_mode": network_mode, "cap_add": ["NET_ADMIN"]},
        image=image_id,
        command=["tc", *network.shaping_arguments(link)],
        user="0:0",
        labels=labels,
    )
    try:
        engine.call("start tc", lambda api: api.start(shaper))
        if status := engine.call("run tc", lambda api: api.wait(shaper))["StatusCode"]:
            message = f"tc exited with status {status}. The kernel needs sch_tbf."
            raise ErrorCode.docker_failed(message)
    finally:
        _remove(engine, shaper)


def _containers(engine: Engine, labels: dict[str, str]) -> list[dict[str, Any]]:
    filters = {"label": [f"{key}={value}" for key, value in labels.items()]}
    return list(
        engine.call("list containers", lambda api: api.containers(all=True, filters=filters))
    )


def _remove(engine: Engine, container: str) -> None:
    from docker.errors import APIError, NotFound

    # The engine gives up after some seconds, and freeing much memory can take longer.
    stop = stop_after_delay(DEADLINE_SECONDS - 1)

    @retry(retry=retry_if_exception_type(APIError), stop=stop, wait=wait_fixed(0.5), reraise=True)
    def remove(api: Any) -> None:
        with suppress(NotFound):
            api.remove_container(container, v=True, force=True)

    engine.call(f"remove the container {container[:12]}", remove)


def _until_broken(stream: Iterator[bytes]) -> Iterator[bytes]:
    with suppress(Exception):  # If the engine has gone, the next call says so.
        yield from stream
