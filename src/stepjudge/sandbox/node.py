"""The first process of an isolated link's sandbox. It needs only the standard library.

Docker has made a container for each rank, and this only adds a system-call filter. Under bubblewrap
it starts as the root of a user namespace, whose network is the switch. It imports torch once, and
forks a node for each rank: a process in namespaces of its own, with no privilege left.
"""

import ctypes
import json
import os
import runpy
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from stepjudge.protocol import linux
from stepjudge.sandbox import seccomp

_NEW_MOUNTS, _NEW_NAME, _NEW_IPC = 0x20000, 0x4000000, 0x8000000
_NEW_USERS, _NEW_PIDS, _NEW_NETWORK = 0x10000000, 0x20000000, 0x40000000
_BIND_TREE, _NO_SUID_DEVICES_OR_EXEC, _DETACH = 0x5000, 0xE, 2
_DROP_BOUNDING, _SET_SUBREAPER = 24, 36
_CAPABILITIES_VERSION = 0x20080522
_NOBODY = 65534


def main(module: str, nodes: list[dict[str, Any]], switch: str = "", preload: str = "") -> None:
    if preload:
        import_module(preload)
    if nodes:
        _enter(**_fork_nodes(nodes, switch))
    seccomp.install(isolated=True)
    runpy.run_module(module, run_name="__main__")


def _fork_nodes(nodes: list[dict[str, Any]], switch: str) -> dict[str, Any]:
    """It returns only in a node, as its process 1. The switch ends when any of them does."""
    linux.call("prctl", _SET_SUBREAPER, 1, 0, 0, 0)
    wired, announce = os.pipe()
    parents = []
    for node in nodes:
        if parent := os.fork():
            parents.append(parent)
            continue
        linux.call("unshare", _NEW_MOUNTS | _NEW_NAME | _NEW_IPC | _NEW_NETWORK)
        _shell(node.pop("port"))
        linux.call("unshare", _NEW_PIDS)
        if os.fork():
            os._exit(0)
        os.close(announce)
        os.read(wired, 1)
        return node
    if not any(os.waitpid(parent, 0)[1] for parent in parents):
        _shell(switch)
        os.close(announce)
        os.wait()
    os._exit(1)


def _enter(root: str, output: int, environment: dict[str, str]) -> None:
    """Let go of everything that another node has too."""
    os.setsid()
    os.environ.update(environment)
    linux.call("mount", root.encode(), root.encode(), None, _BIND_TREE, None)
    os.chdir(root)
    linux.call("mount", b"proc", b"proc", b"proc", _NO_SUID_DEVICES_OR_EXEC, None)
    linux.call("pivot_root", b".", b".")
    linux.call("umount2", b".", _DETACH)
    os.chdir("/tmp")
    # The network and the mounts belong to the user namespace that this leaves.
    linux.call("unshare", _NEW_USERS)
    for name in ("uid_map", "gid_map"):
        Path("/proc/self", name).write_text(f"{_NOBODY} 0 1")
    Path("/proc/sys/user/max_user_namespaces").write_text("0")
    for capability in range(int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1):
        linux.call("prctl", _DROP_BOUNDING, capability, 0, 0, 0)
    linux.call("capset", (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)())
    # Even the flags of an open /dev/null would be shared.
    for standard, own in enumerate([os.open(os.devnull, os.O_RDONLY), output, output]):
        os.dup2(own, standard)
    for descriptor in [int(path.name) for path in Path("/proc/self/fd").iterdir()]:
        if descriptor > 2:
            with suppress(OSError):  # One was the listing's own.
                os.close(descriptor)


def _shell(script: str) -> None:
    if subprocess.run(["/bin/sh", "-ec", script], check=False).returncode:
        os._exit(1)  # It has said why.


if __name__ == "__main__":
    main(**json.loads(sys.argv.pop()))
