"""Linux's system calls, through the C library.

Python offers memfds, pidfds and the newer fcntl commands only if it was built against a recent
glibc, and conda's builds are not.
"""

import ctypes
import os

F_DUPFD_CLOEXEC, F_SETPIPE_SZ, F_GETPIPE_SZ, F_ADD_SEALS, F_GET_SEALS = range(1030, 1035)
F_SEAL_SHRINK, F_SEAL_GROW, F_SEAL_WRITE = 2, 4, 8

_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # The same on every architecture.

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: object) -> int:
    """Call a function of the C library that fails with -1, and raise OSError if it does."""
    words = [ctypes.c_ulong(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, name)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def memfd_create(name: str) -> int:
    """An empty file in memory, which can be sealed."""
    return call("memfd_create", name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)


def pidfd_open(pid: int) -> int:
    return call("syscall", _PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, signal: int) -> None:
    call("syscall", _PIDFD_SEND_SIGNAL, pidfd, signal, 0, 0)
