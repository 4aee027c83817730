"""A thread that looks at a rank's stacks once a second, and notes where it stands still."""

import re
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from stepjudge.ranks.journal.writing import Journal, main_frame

# Where torch waits for a peer in C++, out of the recorder's sight.
_WAITING_PLACES = tuple(
    f"{Path(torch.__file__).parent}/{part}/"
    for part in ("distributed", "nn/parallel", "autograd", "futures")
)
# Where a thread waits for a compiler's process, or runs one in C++.
_COMPILER = re.compile(
    r"/subprocess\.py|/concurrent/futures/_base\.py|/triton/(compiler|backends)/"
)
# Gloo's own threads poll, so a waiting process is never quite idle.
_IDLE_SHARE = 0.2


@contextmanager
def sampling_stacks(journal: Journal) -> Iterator[None]:
    stop = threading.Event()
    threading.Thread(target=_sample, args=(journal, stop), name="sampler", daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _sample(journal: Journal, stop: threading.Event) -> None:
    before, used = None, time.process_time()
    while not stop.wait(1):
        journal["line"] = journal.line(main_frame())
        now: list[object] = [journal["calls"], journal["waiting"], _positions()]
        waits = False
        if journal.on_gpu:  # A host that waits for its GPU spins, in any call at all.
            waits = not _compiling()
        elif journal["waiting"] or _in_waiting_place():
            now.append(_ticks())
            waits = time.process_time() - used < _IDLE_SHARE
        journal["still"] = journal["still"] + 1 if waits and now == before else 0
        before, used = now, time.process_time()


def _positions() -> dict[int, tuple[int, int]]:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return {thread: (id(frame.f_code), frame.f_lasti) for thread, frame in frames.items()}


def _in_waiting_place() -> bool:
    frame = main_frame()
    return frame is not None and frame.f_code.co_filename.startswith(_WAITING_PLACES)


def _compiling() -> bool:
    stacks = (traceback.walk_stack(frame) for frame in sys._current_frames().values())
    return any(_COMPILER.search(f.f_code.co_filename) for stack in stacks for f, _ in stack)


def _ticks() -> list[list[str]]:
    """The processor time of each other Python thread."""
    ticks = []
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            with suppress(OSError):
                status = Path(f"/proc/self/task/{thread.native_id}/stat").read_text()
                ticks.append(status.rpartition(")")[2].split()[11:13])
    return ticks
