"""A system-call filter, for the few things that namespaces leave shared."""

import ctypes
import errno
import fcntl
import platform
import socket
import struct
from collections.abc import Sequence

from stepjudge.protocol import linux

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# A call's numbers are in that order.
# The kernel's keyrings would carry data from one run to the next. System V segments and io_uring
# hold memory that the watchdog can't see.
_NEVER = {
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "shmget": (29, 194),
    "io_uring_setup": (425, 425),
}
_NOT_IF_ISOLATED = {
    # Isolated ranks read the same files, so one could see another's locks on them, or its reads.
    # torch.compile locks with filelock, which then uses plain files.
    "flock": (73, 32),
    "inotify_add_watch": (254, 27),
    "fanotify_init": (300, 262),
    # These put the sender's own pages into a packet, and a veth passes them on without a copy.
    # By peeking at that packet again and again, its receiver would see every later write.
    "sendfile": (40, 71),
    "splice": (275, 76),
    "vmsplice": (278, 75),
}
_FCNTL, _SOCKET = (72, 25), (41, 198)
_OWN_DESCRIPTOR = (
    *(fcntl.F_DUPFD, fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL),
    *(linux.F_DUPFD_CLOEXEC, linux.F_SETPIPE_SZ, linux.F_GETPIPE_SZ),
    *(linux.F_ADD_SEALS, linux.F_GET_SEALS),
)
# Others, such as a virtual machine's sockets, know nothing of network namespaces.
_OWN_NETWORK = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)

_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST = 0x20, 0x15, 0x35
_ALLOW, _REFUSE = (0x06, 0, 0, 0x7FFF0000), (0x06, 0, 0, 0x00050000 | errno.ENOSYS)
_FIRST_X32_CALL = 0x40000000
_SET_SECCOMP, _FILTER = 22, 2

_Instruction = tuple[int, int, int, int]


def supported() -> bool:
    return platform.machine() in _ARCHITECTURES


def program(*, isolated: bool = False) -> bytes:
    """Classic BPF. Calls made through another ABI have other numbers, so all are refused."""
    column = list(_ARCHITECTURES).index(platform.machine())
    rules = {numbers: [_REFUSE] for numbers in _NEVER.values()}
    if isolated:
        rules |= {numbers: [_REFUSE] for numbers in _NOT_IF_ISOLATED.values()}
        rules[_FCNTL] = _only_with(1, _OWN_DESCRIPTOR)
        rules[_SOCKET] = _only_with(0, _OWN_NETWORK)
    instructions = [
        (_LOAD, 0, 0, 4),  # seccomp_data.arch
        (_JUMP_IF_EQUAL, 0, 2, _ARCHITECTURES[platform.machine()]),
        (_LOAD, 0, 0, 0),  # seccomp_data.nr
        (_JUMP_IF_AT_LEAST, 0, 1, _FIRST_X32_CALL),
        _REFUSE,
    ]
    for numbers, rule in rules.items():
        instructions += [(_JUMP_IF_EQUAL, 0, len(rule), numbers[column]), *rule]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*instructions, _ALLOW])


def install(*, isolated: bool = False) -> None:
    """On this process, and on all that it starts."""
    rules = ctypes.create_string_buffer(code := program(isolated=isolated))
    header = (ctypes.c_ulong * 2)(len(code) // 8, ctypes.addressof(rules))
    linux.call("prctl", _SET_SECCOMP, _FILTER, header, 0, 0)


def _only_with(argument: int, values: Sequence[int]) -> list[_Instruction]:
    jumps = [(_JUMP_IF_EQUAL, len(values) - i, 0, value) for i, value in enumerate(values)]
    return [(_LOAD, 0, 0, 16 + 8 * argument), *jumps, _REFUSE, _ALLOW]
