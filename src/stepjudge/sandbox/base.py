"""What every sandbox offers."""

import resource
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.hparams.link import Link
from stepjudge.hparams.settings import Resources
from stepjudge.protocol.messages import Device
from stepjudge.sandbox.gpus import Gpus
from stepjudge.sandbox.network import Port
from stepjudge.sandbox.output import Output

_OPEN_FILES = 16384


@dataclass(frozen=True)
class Spec:
    """What to run, and within what."""

    module: str
    """Run as `python -m`."""
    folder: Path
    """A private folder for this run, which the caller removes."""
    owner: str
    """Names the state folder, to tell its leftovers from those of the host's other judges."""
    mounts: list[dict[str, Path]]
    """Each sandbox's read-only folders, which it finds at `$STEPJUDGE_MOUNT_<NAME>`.

    An isolated link has a sandbox for each rank, and any other link has one."""
    secrets: tuple[Path, ...]
    """Paths to hide, should they lie inside the runtime."""
    environment: dict[str, str]
    resources: Resources
    link: Link
    gpus: Gpus | None
    preload: str = ""
    """A module that may be imported once, before the program is forked for each rank."""

    def gpus_of(self, sandbox: int) -> Gpus | None:
        return self.gpus.of_rank(sandbox) if self.gpus and self.link.isolated else self.gpus


class SandboxInstance(ABC):
    """One running sandbox."""

    spec: Spec
    output: Output

    @abstractmethod
    def running(self) -> bool: ...

    @abstractmethod
    def port_bytes(self) -> list[Port]:
        """The kernel's counts so far for each sandbox, where they have a network of their own."""

    @abstractmethod
    def destroy(self) -> None:
        """Return once nothing of it runs. Raises HostError if it won't die."""

    def link_bytes(self) -> int | None:
        return sum(port.sent for port in ports) if (ports := self.port_bytes()) else None

    def breach(self) -> Failure | None:
        """A limit that it went over, seen from outside. It is asked often, so must be cheap."""
        if self.output.size > (limit := self.spec.resources.output_limit):
            return ErrorCode.output_limit(f"The ranks printed more than {show_size(limit)}.")
        return None

    def autopsy(self) -> Failure | None:
        """After a rank has failed: whether a limit was the cause. It may take its time."""
        return self.breach()


class Sandbox(ABC):
    name: ClassVar[str]
    isolates: ClassVar[bool] = True
    failure_code: ClassVar[ErrorCode] = ErrorCode.sandbox_failed

    def __init__(self, device: Device) -> None:
        self.device = device

    @abstractmethod
    def obstacle(self) -> str | None:
        """Why this sandbox can't run here, and the remedy."""

    @abstractmethod
    def shaping_obstacle(self) -> str | None:
        """Why its link can't be shaped, and the remedy."""

    @abstractmethod
    def isolation_obstacle(self) -> str | None:
        """Why it can't give each rank a sandbox and a port of its own, and the remedy."""

    @abstractmethod
    def start(self, spec: Spec) -> SandboxInstance: ...

    def image(self) -> str | None:
        """What the ranks run in, unless that is this machine's own Python."""
        return None

    def was_set_up(self) -> bool:
        """Whether someone meant to use it here, and so should hear if it is passed over."""
        return False

    def sweep(self, spec: Spec) -> None:  # noqa: B027
        """Remove what this owner's dead judges left, where that can outlive them."""


def open_files() -> int:
    """How many a rank may have. Each of NCCL's connections takes five, so 1,024 are too few."""
    return min(_OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1])


def out_of_memory(resources: Resources) -> Failure:
    limit = show_size(resources.memory_limit)
    return ErrorCode.out_of_memory(f"The ranks together used more than {limit} of host memory.")


def too_many_processes(resources: Resources) -> Failure:
    limit = resources.process_limit
    return ErrorCode.process_limit(f"The ranks started more than {limit} processes and threads.")


def show_size(size: int) -> str:
    return f"{size / 2**30:.3g} GiB" if size >= 1 << 30 else f"{size / 2**20:.4g} MiB"


def scratch_environment(scratch: str, mounts: dict[str, str]) -> dict[str, str]:
    """Send every cache to the scratch folder, so that none outlives the run."""
    return {
        "HOME": scratch,
        "TMPDIR": scratch,
        "USER": "rank",
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        **{f"STEPJUDGE_MOUNT_{name.upper()}": path for name, path in mounts.items()},
    }
