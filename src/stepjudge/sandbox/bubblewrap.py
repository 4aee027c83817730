"""Isolation by namespaces, for Linux hosts without Docker."""

import json
import os
import platform
import resource
import secrets
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from stepjudge.contract.errors import Failure
from stepjudge.paths import PACKAGE
from stepjudge.sandbox import local, network, seccomp, watchdog
from stepjudge.sandbox.base import Sandbox, SandboxInstance, Spec, scratch_environment

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_SETTINGS = ("/etc/ld.so.cache", "/etc/alternatives", "/sys/devices/system")
_NOBODY = "65534"
_OPEN_FILES = 16384


class BubblewrapSandbox(Sandbox):
    name = "bubblewrap"

    def obstacle(self) -> str | None:
        if network.tool("bwrap") == "bwrap":
            return "bwrap is not installed. Install the bubblewrap package"
        if not seccomp.supported():
            return f"there is no system-call filter for {platform.machine()}"
        command = [sys.executable, "-P", "-c", "import stepjudge"]
        failure = local.failure_of(_confined(["--unshare-net", *_runtime()], command))
        return failure and (
            f"{failure}. It needs bubblewrap 0.8 or later, unprivileged user namespaces, "
            "and a Python installation that all users can read"
        )

    def shaping_obstacle(self) -> str | None:
        return local.shaping_obstacle()

    def start(self, spec: Spec) -> SandboxInstance:
        return _BubblewrapInstance(spec)


class _BubblewrapInstance(local.LocalInstance):
    def __init__(self, spec: Spec) -> None:
        mounts = {name: f"/run/{name}" for name in spec.mounts}
        limit = 2 * spec.resources.process_limit  # A backstop: the watchdog acts at half of it.
        files = min(_OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        program = [network.tool("prlimit"), f"--nproc={limit}", f"--nofile={files}", "--core=0"]
        program += [sys.executable, "-P", "-m", spec.module]
        with ExitStack() as stack:
            report, reporter = os.pipe()
            info = stack.enter_context(os.fdopen(report, "rb"))
            writer = stack.enter_context(os.fdopen(reporter, "wb"))
            rules = stack.enter_context((spec.folder / "seccomp").open("w+b", buffering=0))
            rules.write(seccomp.program())
            rules.seek(0)
            options = ["--info-fd", str(reporter), "--seccomp", str(rules.fileno())]
            options += _file_system(spec, mounts)
            if spec.link.kind == "shaped":
                command = network.in_private_network(spec.link, _confined(options, program))
            else:
                command = _confined(["--unshare-net", *options], program)
            super().__init__(
                spec,
                # If the host runs out of memory before the watchdog acts, the sandbox goes first.
                [network.tool("choom"), "-n", "1000", "--", *command],
                scratch_environment("/tmp", mounts) | spec.environment,
                own_network=True,
                descriptors=[reporter, rules.fileno()],
            )
            writer.close()
            self._init: int | None = None
            with suppress(ValueError, ProcessLookupError):  # Then it has failed, and says why.
                self._pid: int = json.loads(info.read())["child-pid"]
                self._init = os.pidfd_open(self._pid)

    def link_bytes(self) -> int | None:
        return network.sent_bytes(self._pid)

    def breach(self) -> Failure | None:
        if self._init is None:
            return None
        root = Path(f"/proc/{self._pid}/root")
        return super().breach() or watchdog.inspect(root, self.spec.resources)

    def destroy(self) -> None:
        if self._init is not None:
            # A PID namespace's first process exits only after all the others have.
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._init, signal.SIGKILL)
            poller = select.poll()
            poller.register(self._init, select.POLLIN)
            gone = poller.poll(1000 * local.DYING_SECONDS)
            os.close(self._init)
            if not gone:
                raise local.stuck(self._pid)
        super().destroy()


def _confined(options: list[str], program: list[str]) -> list[str]:
    """The program, as an unprivileged user in namespaces of its own."""
    command = [network.tool("bwrap"), "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    command += ["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]
    command += ["--hostname", "localhost", *options]
    if os.geteuid() != 0:
        user = ["--unshare-user", "--disable-userns", "--uid", _NOBODY, "--gid", _NOBODY]
        return [*command, *user, "--", *program]
    # Mapped into a user namespace, root would still own root's files, /dev/null among them, and be
    # exempt from the process limit. So it becomes a real user that owns nothing.
    stranger = 2_000_000_000 + secrets.randbelow(100_000_000)
    for capability in ("CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP"):
        command += ["--cap-add", capability]
    demote = f"--reuid={stranger} --regid={stranger} --clear-groups --inh-caps=-all"
    return [*command, "--", "setpriv", *demote.split(), "--bounding-set=-all", "--", *program]


def _runtime_folders() -> list[Path]:
    interpreter = Path(sys.executable)
    folders: list[str | Path] = [sys.prefix, sys.base_prefix, *local.package_folders(), PACKAGE]
    while interpreter.is_symlink():
        interpreter = Path(os.path.normpath(interpreter.parent / interpreter.readlink()))
        folders.append(interpreter)
    found: list[Path] = [Path(folder) for folder in (*_SYSTEM, *_SETTINGS)]
    for folder in map(Path, folders):
        if not any(folder.is_relative_to(other) for other in found):
            found.append(folder)
    return [folder for folder in found if folder.exists()]


def _runtime() -> list[str]:
    return [option for folder in _runtime_folders() for option in _read_only(folder, folder)]


def _read_only(source: Path, target: Path) -> list[str]:
    # Left to itself, bubblewrap makes parent folders that only their owner can enter.
    parents = [option for parent in target.parents[-2::-1] for option in ("--dir", str(parent))]
    return [*parents, "--ro-bind", str(source), str(target)]


def _file_system(spec: Spec, mounts: dict[str, str]) -> Iterator[str]:
    yield from ("--proc", "/proc", "--dev", "/dev")
    sizes = {"/tmp": spec.resources.scratch_size, "/dev/shm": spec.resources.shm_size}
    for name, size in sizes.items():
        yield from ("--perms", "1777", "--size", str(size), "--tmpfs", name)
    yield from _runtime()
    yield from _read_only(network.write_hosts(spec.folder), Path("/etc/hosts"))
    for folder in _runtime_folders():
        for secret in spec.secrets:
            if secret.exists() and secret.is_relative_to(folder.resolve()):
                inside = str(folder / secret.relative_to(folder.resolve()))
                if secret.is_dir():
                    yield from ("--tmpfs", inside, "--remount-ro", inside)
                else:
                    yield from ("--ro-bind", "/dev/null", inside)
    for name, path in spec.mounts.items():
        yield from _read_only(path, Path(mounts[name]))
    if spec.gpus:
        yield from ("--ro-bind", "/sys", "/sys")  # NCCL reads the PCI topology.
        cards = [f"nvidia{minor}" for minor in spec.gpus.minors().values()]
        for name in ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", *cards):
            yield from ("--dev-bind-try", f"/dev/{name}", f"/dev/{name}")
    yield from ("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp")
