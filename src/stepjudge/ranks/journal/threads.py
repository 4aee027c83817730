"""What a thread that stands still is doing, by its stack and by the kernel's account of it."""

import concurrent.futures.thread
import os
import platform
import re
import threading
import time
import traceback
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from types import FrameType

import torch

from stepjudge.protocol import channel
from stepjudge.ranks import torch_internals as internals


class State(Enum):
    held = auto()
    """It goes on only when another thread or another rank lets it."""
    running = auto()
    napping = auto()
    """It is in a sleep, or in a wait with a timeout."""
    expecting = auto()
    """It waits for a compiler, another process, a pipe or a disk."""


# Where torch waits for a peer in C++, out of the recorder's sight.
_WAITING_PLACES = tuple(
    f"{Path(torch.__file__).parent}/{part}/"
    for part in ("distributed", "nn/parallel", "autograd", "futures")
)
_COMPILER = re.compile(rf"{internals.COMPILER_FILES.pattern}|/triton/(compiler|backends)/")
_EXPECTING = re.compile(rf"{_COMPILER.pattern}|/subprocess\.py")
# Libraries' threads that stay for good, and never start any work.
_CARETAKER = re.compile(rf"{internals.COMPILE_POOL_FILES.pattern}|/tqdm/_monitor\.py")
_LIBRARY_WAITS = (threading.__file__, concurrent.futures.thread.__file__)
# The numbers of futex and clock_nanosleep.
_SYSTEM_CALLS = {"x86_64": ("202", "230"), "aarch64": ("98", "115")}.get(platform.machine())
_FUTEX_PRIVATE = 128
_TASKS = Path("/proc/self/task")


def compiles(frame: FrameType) -> bool:
    return any(_COMPILER.search(own.f_code.co_filename) for own, _ in traceback.walk_stack(frame))


def state_of(thread: threading.Thread | None, frame: FrameType, file: str) -> State:
    """For a thread that is in none of the journal's calls. One that C++ started has no `thread`."""
    stack = [own.f_code.co_filename for own, _ in traceback.walk_stack(frame)]
    is_main = thread is threading.main_thread()
    if not is_main and file not in stack and any(map(_CARETAKER.search, stack)):
        return State.held
    if any(map(_EXPECTING.search, stack)):
        return State.expecting
    state = _in_the_kernel(thread) if thread else None
    if stack[0].startswith(_WAITING_PLACES) or channel.__file__ in stack:
        # On a crowded machine, a thread that computes may get next to no time.
        return State.running if state is State.running else State.held
    return state or _by_its_frame(frame)


def _in_the_kernel(thread: threading.Thread) -> State | None:
    """Every lock, queue, event, future and join comes down to a futex, in Python or in C."""
    if not (words := _read(_task(thread), "syscall").split()) or not _SYSTEM_CALLS:
        return None
    futex, sleep = _SYSTEM_CALLS
    if words[0] == futex:
        operation, timeout = int(words[2], 16), int(words[4], 16)
        if not operation & _FUTEX_PRIVATE:  # Another process can wake it.
            return State.expecting
        return State.napping if timeout else State.held
    return {"running": State.running, sleep: State.napping}.get(words[0], State.expecting)


def _by_its_frame(frame: FrameType) -> State:
    """Where the kernel doesn't tell, as under gVisor, only the standard library's waits show."""
    if frame.f_code.co_filename not in _LIBRARY_WAITS:
        return State.running
    timeout = frame.f_locals.get("timeout")
    return State.held if timeout is None or timeout < 0 else State.napping


def ticks(thread: threading.Thread) -> int:
    """Its processor time, in hundredths of a second."""
    return _ticks(_read(_task(thread), "stat"))


def seconds_of_work() -> float:
    """The process's time, less that of gloo's loops. One spins on a message that was given up."""
    stats = (_read(task.name, "stat") for task in _TASKS.glob("*"))
    loops = sum(_ticks(stat) for stat in stats if f"({internals.GLOO_LOOP})" in stat)
    return time.process_time() - loops / 100


def naps(thread: threading.Thread) -> int:
    """How often it has given up the processor."""
    found = re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", _read(_task(thread), "status"))
    return int(found[1]) if found else 0


def has_children() -> bool:
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # This reaps none.
        return True
    return False


def _ticks(stat: str) -> int:
    return sum(map(int, stat.rpartition(")")[2].split()[11:13]))


def _task(thread: threading.Thread) -> str:
    # After a fork, the main thread's `native_id` is still that of its parent.
    return str(os.getpid() if thread is threading.main_thread() else thread.native_id)


def _read(task: str, name: str) -> str:
    try:
        return (_TASKS / task / name).read_text(errors="replace")
    except OSError:  # It has ended, or this kernel has no such file.
        return ""
