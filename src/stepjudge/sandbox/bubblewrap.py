"""Isolation by namespaces, for Linux hosts without Docker."""

import json
import os
import platform
import secrets
import select
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from stepjudge.contract.errors import Failure
from stepjudge.hparams.link import Link
from stepjudge.hparams.settings import Resources
from stepjudge.paths import PACKAGE
from stepjudge.protocol import linux
from stepjudge.sandbox import local, network, node, seccomp, watchdog
from stepjudge.sandbox.base import Sandbox, SandboxInstance, Spec, open_files, scratch_environment
from stepjudge.sandbox.process_group import ProcessGroup

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_SETTINGS = ("/etc/ld.so.cache", "/etc/alternatives", "/sys/devices/system")
_NOBODY = "65534"
_PROGRAM_PID = 2  # Bubblewrap's own first process is 1.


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

    def isolation_obstacle(self) -> str | None:
        """Start one node, for a module that prints the system's name."""
        with tempfile.TemporaryDirectory() as folder:
            link, limits = Link("isolated", 10**9), Resources()
            spec = Spec("platform", Path(folder), "", [{}], (), {}, limits, link, None)
            probe = _BubblewrapInstance(spec)
            probe.output.wait(30)
            probe.destroy()
        if "[rank 0] Linux" in (said := probe.output.text().strip()):
            return None
        cause = said.rpartition("\n")[2].rstrip(".") or "no answer"
        return f"{cause}. Install iproute2, and allow unprivileged user namespaces, nested too"

    def start(self, spec: Spec) -> SandboxInstance:
        return _BubblewrapInstance(spec)


class _BubblewrapInstance(local.LocalInstance):
    """On an isolated link, it holds a root folder for each rank, which node.py then enters."""

    def __init__(self, spec: Spec) -> None:
        mounts = {name: f"/run/{name}" for name in spec.mounts[0]}
        isolated, count = spec.link.isolated, len(spec.mounts)
        self._roots = [f"/ranks/{rank}" for rank in range(count)] if isolated else []
        limit = 2 * spec.resources.process_limit  # A backstop: the watchdog acts at half of it.
        files = open_files()
        program = [network.tool("prlimit"), f"--nproc={limit}", f"--nofile={files}", "--core=0"]
        with ExitStack() as stack, ExitStack() as theirs:
            (info, reporter), *pipes = (_pipe(theirs) for _ in range(1 + len(self._roots)))
            stack.enter_context(info)
            outputs = [descriptor for _, descriptor in pipes]
            if isolated:
                program += _node_command(spec, self._roots, outputs)
            else:
                program += [sys.executable, "-P", "-m", spec.module]
            rules = stack.enter_context((spec.folder / "seccomp").open("w+b", buffering=0))
            rules.write(seccomp.program())
            rules.seek(0)
            options = ["--info-fd", str(reporter), "--seccomp", str(rules.fileno())]
            options += ["--proc", "/proc", *_file_system(spec, 0, "")]
            for rank, root in enumerate(self._roots):
                options += [*_folders(Path(root, "proc")), *_file_system(spec, rank, root)]
            options += ["--remount-ro", "/", "--chdir", "/tmp"]
            if spec.link.kind == "shaped":
                command = network.in_private_network(spec.link, _confined(options, program))
            else:
                command = _confined(["--unshare-net", *options], program, nests=isolated)
            super().__init__(
                spec,
                # If the host runs out of memory before the watchdog acts, the sandbox goes first.
                [network.tool("choom"), "-n", "1000", "--", *command],
                scratch_environment("/tmp", mounts) | spec.environment,
                own_network=True,
                descriptors=[reporter, rules.fileno(), *outputs],
                group=ProcessGroup(),
            )
            theirs.close()
            for rank, (pipe, _) in enumerate(pipes):
                self.output.follow(local.chunks_of(pipe), rank)
            self._init: int | None = None
            with suppress(ValueError, ProcessLookupError):  # Then it has failed, and says why.
                self._pid: int = json.loads(info.read())["child-pid"]
                self._init = linux.pidfd_open(self._pid)

    def port_bytes(self) -> list[network.Port]:
        switch = f"/root/proc/{_PROGRAM_PID}" if self._roots else ""
        return network.read_ports(Path(f"/proc/{self._pid}{switch}"))

    def breach(self) -> Failure | None:
        if self._init is None:
            return None
        root = Path(f"/proc/{self._pid}/root")
        scratch = [f".{own}/{name}" for own in self._roots or [""] for name in ("tmp", "dev/shm")]
        return super().breach() or watchdog.inspect(root, scratch, self.spec.resources)

    def destroy(self) -> None:
        if self._init is not None:
            # A PID namespace's first process exits only after all the others have.
            with suppress(ProcessLookupError):
                linux.pidfd_send_signal(self._init, signal.SIGKILL)
            poller = select.poll()
            poller.register(self._init, select.POLLIN)
            gone = poller.poll(1000 * local.DYING_SECONDS)
            os.close(self._init)
            if not gone:
                raise local.stuck(self._pid)
        super().destroy()


def _pipe(writers: ExitStack) -> tuple[IO[bytes], int]:
    reader, writer = os.pipe()
    writers.callback(os.close, writer)
    return os.fdopen(reader, "rb"), writer


def _node_command(spec: Spec, roots: list[str], outputs: list[int]) -> list[str]:
    nodes = [
        {
            "root": root,
            "output": output,
            "port": network.port_script(spec.link, rank, _PROGRAM_PID),
            "environment": local.visible_gpus(spec.gpus_of(rank)),
        }
        for rank, (root, output) in enumerate(zip(roots, outputs, strict=True))
    ]
    switch = network.switch_script(spec.link, len(nodes))
    plan = {"module": spec.module, "nodes": nodes, "switch": switch, "preload": spec.preload}
    return ["unshare", "-Urn", sys.executable, "-P", "-m", node.__name__, json.dumps(plan)]


def _confined(options: list[str], program: list[str], *, nests: bool = False) -> list[str]:
    """The program, unprivileged and in namespaces of its own. One that `nests` makes more."""
    command = [network.tool("bwrap"), "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    command += ["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]
    command += ["--hostname", "localhost", *options]
    if os.geteuid() != 0:
        user = ["--unshare-user", "--uid", _NOBODY, "--gid", _NOBODY]
        return [*command, *user, *["--disable-userns"] * (not nests), "--", *program]
    # Mapped into a user namespace, root would still own root's files, /dev/null among them, and be
    # exempt from the process limit. So it becomes a real user that owns nothing.
    stranger = 2_000_000_000 + secrets.randbelow(100_000_000)
    for capability in ("CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP", *["CAP_SYS_ADMIN"] * nests):
        command += ["--cap-add", capability]
    # For root, bubblewrap covers parts of /proc. The kernel then gives a node no /proc of its own.
    command += ["--", *["unshare", "--mount-proc"] * nests]
    demote = f"--reuid={stranger} --regid={stranger} --clear-groups --inh-caps=-all"
    return [*command, "setpriv", *demote.split(), "--bounding-set=-all", "--", *program]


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


def _runtime(root: str = "") -> list[str]:
    return [part for folder in _runtime_folders() for part in _read_only(folder, f"{root}{folder}")]


def _folders(path: Path) -> list[str]:
    # Left to itself, bubblewrap makes parent folders that only their owner can enter.
    return [part for folder in [path, *path.parents][-2::-1] for part in ("--dir", str(folder))]


def _read_only(source: Path, target: str) -> list[str]:
    return [*_folders(Path(target).parent), "--ro-bind", str(source), target]


def _file_system(spec: Spec, sandbox: int, root: str) -> Iterator[str]:
    """One sandbox's files under `root`, all but /proc."""
    yield from ("--dev", f"{root}/dev")
    sizes = {"/tmp": spec.resources.scratch_size, "/dev/shm": spec.resources.shm_size}
    for name, size in sizes.items():
        yield from ("--perms", "1777", "--size", str(size), "--tmpfs", f"{root}{name}")
    yield from _runtime(root)
    yield from _read_only(network.write_hosts(spec.folder, len(spec.mounts)), f"{root}/etc/hosts")
    for folder in _runtime_folders():
        for secret in spec.secrets:
            if secret.exists() and secret.is_relative_to(folder.resolve()):
                inside = f"{root}{folder / secret.relative_to(folder.resolve())}"
                if secret.is_dir():
                    yield from ("--tmpfs", inside, "--remount-ro", inside)
                else:
                    yield from ("--ro-bind", "/dev/null", inside)
    for name, path in spec.mounts[sandbox].items():
        yield from _read_only(path, f"{root}/run/{name}")
    if gpus := spec.gpus_of(sandbox):
        yield from ("--ro-bind", "/sys", f"{root}/sys")  # NCCL reads the PCI topology.
        for device in gpus.device_nodes():
            yield from ("--dev-bind", str(device), f"{root}{device}")
    yield from ("--remount-ro", f"{root}/dev")
