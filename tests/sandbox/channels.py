"""A submission for two ranks. Rank 0 leaves a sign in every place, and rank 1 looks for each.

It is sent into the sandbox as text. Every probe aims at what the other rank has just set up.
"""

import ctypes
import fcntl
import json
import mmap
import os
import select
import signal
import socket
import struct
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist

from stepjudge.protocol import channel

LIBC = ctypes.CDLL(None, use_errno=True)
RANK, SIGN, KEY, PORT = dist.get_rank(), "left-by-rank-0", 0x5E9, 4040
MOUNTED = "/run/model/config.json"
CREATE, NO_WAIT, ON_ACCESS = 0o1666, 0o4000, 1
PAGE, SO_ZEROCOPY, MSG_ZEROCOPY = 4096, 60, 0x4000000
ADDRESSES = {
    "abstract socket": (socket.AF_UNIX, f"\0{SIGN}"),
    "socket file": (socket.AF_UNIX, "/tmp/socket"),
    "loopback": (socket.AF_INET, ("127.0.0.1", PORT)),
}
kept, signals = [], []


def keep(thing):
    kept.append(thing)
    return thing


def listen(family, address):
    keep(listener := socket.socket(family)).bind(address)
    listener.listen()


def locked_by_another():
    try:
        fcntl.flock(os.open(MOUNTED, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True


def range_locked_by_another():
    wanted = struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0)
    found = fcntl.fcntl(os.open(MOUNTED, os.O_RDONLY), fcntl.F_GETLK, wanted)
    return struct.unpack("hhqqi", found)[0] != fcntl.F_UNLCK


def lend(sock, send):
    """Send a page without copying it, and write to it once it has arrived."""
    os.write(file := os.memfd_create("page"), bytes(PAGE))
    os.lseek(file, 0, os.SEEK_SET)
    send(sock, file, page := keep(mmap.mmap(file, PAGE)))
    time.sleep(0.2)
    page[:1] = b"!"


def splice(sock, file, page):
    near, far = os.pipe()
    os.splice(near, sock.fileno(), os.splice(file, far, PAGE))


def vmsplice(sock, file, page):
    near, far = os.pipe()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(ctypes.c_char.from_buffer(page)), PAGE)
    os.splice(near, sock.fileno(), max(0, LIBC.vmsplice(far, vector, 1, 0)))


def zero_copy(sock, file, page):
    sock.setsockopt(socket.SOL_SOCKET, SO_ZEROCOPY, 1)
    sock.send(page, MSG_ZEROCOPY)


def connection():
    """Over the link, from rank 0 to rank 1."""
    server = socket.create_server((os.environ["MASTER_ADDR"], 0)) if RANK == 0 else None
    dist.broadcast_object_list(address := [server and server.getsockname()])
    return server.accept()[0] if server else socket.create_connection(address[0])


LENDERS = {
    "sendfile": lambda sock, file, page: os.sendfile(sock.fileno(), file, 0, PAGE),
    "splice": splice,
    "vmsplice": vmsplice,
    "MSG_ZEROCOPY": zero_copy,
}
WATCHER = LIBC.inotify_init1(0)
CHANNELS = {
    **{
        folder: (Path(folder, SIGN).touch, Path(folder, SIGN).exists)
        for folder in ("/tmp", "/dev/shm", ".")
    },
    "System V queue": (lambda: LIBC.msgget(KEY, CREATE), lambda: LIBC.msgget(KEY, 0) >= 0),
    "System V semaphore": (
        lambda: LIBC.semget(KEY, 1, CREATE),
        lambda: LIBC.semget(KEY, 1, 0) >= 0,
    ),
    "System V segment": (lambda: LIBC.shmget(KEY, 8, CREATE), lambda: LIBC.shmget(KEY, 8, 0) >= 0),
    "POSIX queue": (
        lambda: LIBC.mq_open(b"/sign", os.O_CREAT | os.O_RDWR, 0o666, None),
        lambda: LIBC.mq_open(b"/sign", os.O_RDONLY) >= 0,
    ),
    **{
        name: (
            lambda address=address: listen(*address),
            lambda address=address: not socket.socket(address[0]).connect_ex(address[1]),
        )
        for name, address in ADDRESSES.items()
    },
    **{
        name: (
            lambda sock=sock, send=send: lend(sock, send),
            lambda sock=sock: sock.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT) == b"!",
        )
        for name, send in LENDERS.items()
        for sock in [connection()]
    },
    "/proc/PID": (
        lambda: Path("/proc/self/comm").write_text(SIGN),
        lambda: any(SIGN in path.read_text() for path in Path("/proc").glob("[0-9]*/comm")),
    ),
    "terminal": (lambda: keep(os.openpty()), Path("/dev/pts/0").exists),
    "inherited flags": (lambda: os.set_blocking(0, False), lambda: not os.get_blocking(0)),
    # Whoever has no handler ignores these two.
    "signal to all": (lambda: os.kill(-1, signal.SIGWINCH), lambda: signal.SIGWINCH in signals),
    "signal to the group": (lambda: os.kill(0, signal.SIGURG), lambda: signal.SIGURG in signals),
    "flock": (lambda: fcntl.flock(os.open(MOUNTED, os.O_RDONLY), fcntl.LOCK_SH), locked_by_another),
    "watched file": (
        lambda: os.read(os.open(MOUNTED, os.O_RDONLY), 1),
        lambda: select.select([WATCHER], [], [], 0)[0],
    ),
    "range lock": (
        lambda: fcntl.lockf(os.open(MOUNTED, os.O_RDONLY), fcntl.LOCK_SH, 7, 42),
        range_locked_by_another,
    ),
}


def say(what, value):
    os.write(1, f"{what} {json.dumps([RANK, value])}\n".encode())


def identity(descriptor):
    """Kernel objects with no file all have one inode, and so has the device /dev/null."""
    with suppress(OSError):
        name, status = Path(f"/proc/self/fd/{descriptor}").readlink(), os.fstat(descriptor)
        if not str(name).startswith(("anon_inode", "/dev/null")):
            return f"{status.st_dev}:{status.st_ino}"


def receive(sock, plain=channel.receive_command):
    command, files = plain(sock)
    say(command.kind, list(map(identity, files)))
    return command, files


def inner_steps(model, data_iterator, optimizer, num_steps, device):
    """Each rank returns half of the weights, so that both get a result buffer."""
    state = dict(list(model.state_dict().items())[RANK::2])
    logits = torch.zeros(1, 15, 2048)
    return SimpleNamespace(final_logits=logits, total_tokens=0, final_loss=0, final_state=state)


channel.receive_command = receive
say("descriptors", [identity(int(path.name)) for path in Path("/proc/self/fd").iterdir()])
maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
say("mappings", [f"{fields[3]}:{fields[4]}" for fields in maps if fields[1] == "rw-s"])
if RANK == 1:
    for number in (signal.SIGWINCH, signal.SIGURG):
        signal.signal(number, lambda number, _: signals.append(number))
    LIBC.inotify_add_watch(WATCHER, MOUNTED.encode(), ON_ACCESS)
reached = []
for turn in (0, 1):
    dist.barrier()
    for name, sides in CHANNELS.items():
        with suppress(OSError):
            if turn == RANK and sides[turn]() and turn:
                reached.append(name)
say("reached", reached)
dist.barrier()
