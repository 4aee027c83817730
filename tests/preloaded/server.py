"""Imports torch once, and forks a launcher into each bubblewrap sandbox that asks for one.

The fork takes the asking process's namespaces, user, limits, environment and output.
"""

import json
import os
import resource
import runpy
import select
import signal
import socket
import struct
import sys
import traceback
from contextlib import suppress
from importlib import import_module, reload
from pathlib import Path

from stepjudge.protocol import linux
from stepjudge.sandbox import seccomp

_NAMESPACES = ("pid", "net", "ipc", "uts", "cgroup", "mnt")
_SET_DUMPABLE, _DROP_BOUNDING, _NO_NEW_PRIVILEGES = 4, 24, 38
_MODULES = ("stepjudge.ranks.preload", "transformers.models.qwen2.modeling_qwen2")


def serve(listener):
    """Until its input closes."""
    setting = _environment(Path("/proc/self")).items()
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as asker:
            credentials = asker.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            pid, user, _ = struct.unpack("iII", credentials)
            if not _is_alike(Path(f"/proc/{pid}"), setting):
                continue
            for module in _MODULES:
                import_module(module)
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            if os.fork() == 0:
                try:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    listener.close()
                    _stand_in(asker, pid, user)
                except Exception:
                    traceback.print_exc()
                finally:
                    os._exit(1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def _environment(process):
    entries = (process / "environ").read_text().split("\0")
    return dict(entry.split("=", 1) for entry in entries if entry)


def _is_alike(process, setting):
    """Whether its own imports would have come to the same."""
    try:
        same_users = (process / "ns/user").samefile("/proc/self/ns/user")
        return same_users and setting <= _environment(process).items()
    except OSError:
        return False


def _stand_in(asker, pid, user):
    process = Path(f"/proc/{pid}")
    limits, streams, *_ = socket.recv_fds(asker, 4096, 3)
    os.environ.update(_environment(process))
    os.sched_setaffinity(0, os.sched_getaffinity(pid))
    Path("/proc/self/oom_score_adj").write_text((process / "oom_score_adj").read_text())
    for kind, limit in json.loads(limits):
        resource.setrlimit(kind, limit)
    for namespace in [os.open(process / "ns" / name, os.O_RDONLY) for name in _NAMESPACES]:
        linux.call("setns", namespace, 0)
        os.close(namespace)
    asker.send(b"!")
    if launcher := os.fork():
        for stream in streams:
            os.close(stream)
        status = os.waitstatus_to_exitcode(os.waitpid(launcher, 0)[1])
        with suppress(BrokenPipeError):  # The sandbox was destroyed.
            asker.send(bytes([status % 256]))
        return
    asker.close()
    for standard, stream in enumerate(streams):
        os.dup2(stream, standard)
        os.close(stream)
    try:
        _become(user)
        reload(sys.modules["stepjudge.ranks.preload"])  # Now it finds the model.
        runpy.run_module("stepjudge.ranks", run_name="__main__")
    except BaseException:
        traceback.print_exc()


def _become(user):
    os.setsid()
    os.chdir("/tmp")
    for capability in range(int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1):
        linux.call("prctl", _DROP_BOUNDING, capability, 0, 0, 0)
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)
    linux.call("prctl", _SET_DUMPABLE, 1, 0, 0, 0)
    linux.call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    seccomp.install()


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
