"""What the sandboxes that use this machine's own Python have in common."""

import os
import signal
import site
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.hparams.link import Link
from stepjudge.paths import PACKAGE
from stepjudge.sandbox import network
from stepjudge.sandbox.base import SandboxInstance, Spec
from stepjudge.sandbox.gpus import Gpus
from stepjudge.sandbox.output import Output
from stepjudge.sandbox.process_group import ProcessGroup

DYING_SECONDS = 60
_INHERITED = ("LD_LIBRARY_PATH", "CUDA_HOME", "TRITON_LIBCUDA_PATH")


def package_folders() -> list[str]:
    """Where `pip install --target` and `--user` put packages that this interpreter uses.

    PYTHONPATH may also name someone's own files. So a folder counts only if pip installed into it,
    and the current folder is not inside it.
    """
    named = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    here = Path("/proc/self/cwd").resolve()  # Path.cwd() raises if it has been removed.
    folders = [(here / path).resolve() for path in named]
    targets = [f for f in folders if not here.is_relative_to(f) and any(f.glob("*.dist-info"))]
    return [*map(str, targets), *(path for path in sys.path if path == site.getusersitepackages())]


def runtime_environment() -> dict[str, str]:
    """Only what the runtime needs: the judge's own environment may hold tokens."""
    source = [] if str(PACKAGE.parent) in site.getsitepackages() else [str(PACKAGE.parent)]
    return {
        "PATH": f"{Path(sys.executable).parent}:{network.SYSTEM_PATH}",
        "PYTHONPATH": os.pathsep.join([*source, *package_folders()]),
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
    }


def visible_gpus(gpus: Gpus | None) -> dict[str, str]:
    """By UUID, since indices shift when the other GPUs are hidden."""
    return {"CUDA_VISIBLE_DEVICES": ",".join(gpus.minors()) if gpus else ""}


def failure_of(command: list[str]) -> str | None:
    """Try a command. Returns the last line that it printed if it failed."""
    try:
        with closing(ProcessGroup()) as group:
            done = subprocess.run(
                command,
                env=runtime_environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=30,
                process_group=group.id,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    lines = done.stderr.decode(errors="replace").strip().splitlines()
    return None if done.returncode == 0 else (lines or [f"exit status {done.returncode}"])[-1]


def shaping_obstacle() -> str | None:
    failure = failure_of(network.in_private_network(Link("shaped", 10**9), ["true"]))
    return failure and f"{failure}. Install iproute2, and allow unprivileged user namespaces"


class LocalInstance(SandboxInstance):
    """A child process with all that it starts, in `group` or else in a session of its own."""

    def __init__(
        self,
        spec: Spec,
        command: list[str],
        environment: dict[str, str],
        *,
        own_network: bool,
        descriptors: Sequence[int] = (),
        group: ProcessGroup | None = None,
    ) -> None:
        self.spec = spec
        self._own_network = own_network
        gpus = visible_gpus(spec.gpus)
        self._process = subprocess.Popen(
            command,
            env=runtime_environment() | network.link_environment(spec.link) | gpus | environment,
            cwd=spec.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=not group,
            process_group=group.id if group else None,
            pass_fds=descriptors,
        )
        self._group = group
        assert self._process.stdout
        self.output = Output()
        self.output.follow(chunks_of(self._process.stdout))

    def running(self) -> bool:
        # Without reaping it: its id must stay ours until destroy() has used it.
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return os.waitid(os.P_PID, self._process.pid, flags) is None

    def port_bytes(self) -> list[network.Port]:
        return network.read_ports(Path(f"/proc/{self._process.pid}")) if self._own_network else []

    def destroy(self) -> None:
        if self._group:
            self._group.close()
        else:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        try:
            self._process.wait(DYING_SECONDS)
        except subprocess.TimeoutExpired:
            raise stuck(self._process.pid) from None
        self.output.wait(5)


def stuck(pid: int) -> Failure:
    return ErrorCode.sandbox_failed(
        f"The sandbox (process {pid}) is still there {DYING_SECONDS} s after it was killed. "
        "A driver or a file system is stuck."
    )


def chunks_of(pipe: IO[bytes]) -> Iterator[bytes]:
    with pipe:
        while chunk := os.read(pipe.fileno(), 1 << 16):
            yield chunk
