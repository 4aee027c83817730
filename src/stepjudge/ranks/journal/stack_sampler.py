"""A thread that looks at a rank's stacks once a second, and notes where it stands still."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from stepjudge.protocol.journal import Thread
from stepjudge.ranks.journal import threads
from stepjudge.ranks.journal.threads import State
from stepjudge.ranks.journal.writing import Journal

HEARTBEAT_SECONDS = 25
"""After so long, a daemon thread that only ever wakes to nap again is taken for a heartbeat."""
# A waiting process is never quite idle. Nor is a thread that polls.
_IDLE_SHARE, _IDLE_TICKS = 0.2, 1


@contextmanager
def sampling_stacks(journal: Journal) -> Iterator[None]:
    stop = threading.Event()

    def sample() -> None:
        sampler = Sampler(journal)
        while not stop.wait(1):
            sampler.look()

    threading.Thread(target=sample, name="sampler", daemon=True).start()
    try:
        yield
    finally:
        stop.set()


class Sampler:
    """A rank stands still while no thread moves, and none can go on by itself."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._places: object = None
        self._seconds = 0
        self._used, self._ticks = 0.0, 0
        self._naps: dict[threading.Thread, int] = {}
        """Each napping thread's count when the standstill began."""

    def look(self) -> None:
        """Call it once a second, from a thread that does nothing else."""
        journal, frames = self._journal, sys._current_frames()
        del frames[threading.get_ident()]
        waiting = {ident: journal.waiting.get(ident, 0) for ident in frames}
        self._note(frames, waiting)
        positions = {ident: (id(frame.f_code), frame.f_lasti) for ident, frame in frames.items()}
        before, self._places = self._places, (journal["calls"], waiting, positions)
        # The kernel is asked last, so that a rank at work pays nothing for it.
        stands = before == self._places and self._idle(frames)
        nappers = self._nappers(frames, waiting) if stands else None
        if nappers is None:
            self._seconds, self._naps = 0, {}
        else:
            self._seconds += 1
        journal["still"] = self._despite(nappers) if nappers else self._seconds

    def _note(self, frames: dict[int, FrameType], waiting: dict[int, int]) -> None:
        journal, main = self._journal, threading.main_thread().ident or 0
        journal["waiting"], journal["line"] = waiting.get(main, 0), journal.line(frames.get(main))
        journal["compiling"] = any(map(threads.compiles, frames.values()))
        others = (ident for ident in frames if waiting[ident] and ident != main)
        journal.note_threads([Thread(waiting[i], journal.line(frames[i])) for i in others])

    def _idle(self, frames: dict[int, FrameType]) -> bool:
        """A standstill's first second has nothing to compare with."""
        if self._journal.on_gpu:  # A host that waits for its GPU spins, in any call at all.
            return True
        others = (thread for thread in threading.enumerate() if thread.ident in frames)
        used, self._used = self._used, threads.seconds_of_work()
        ticks, self._ticks = self._ticks, sum(map(threads.ticks, others))
        quiet = self._used - used < _IDLE_SHARE and self._ticks - ticks <= _IDLE_TICKS
        return quiet or not self._seconds

    def _nappers(
        self, frames: dict[int, FrameType], waiting: dict[int, int]
    ) -> list[threading.Thread] | None:
        """The daemon threads that nap, or None unless all the other threads are held."""
        known = {thread.ident: thread for thread in threading.enumerate()}
        on_gpu, nappers = self._journal.on_gpu, []
        for ident in (ident for ident in frames if not waiting[ident]):
            thread = known.get(ident)
            state = threads.state_of(thread, frames[ident], self._journal.file)
            if state is State.napping and thread and thread.daemon:
                nappers.append(thread)
            elif state is not State.held and not (on_gpu and state is State.running):
                return None
        return nappers

    def _despite(self, nappers: list[threading.Thread]) -> int:
        """One long sleep will end, and so may a loop that watches a child process."""
        now = {thread: threads.naps(thread) for thread in nappers}
        self._naps = now | self._naps
        beating = all(now[thread] > self._naps[thread] for thread in nappers)
        if not beating or threads.has_children():
            return 0
        return max(0, self._seconds - HEARTBEAT_SECONDS)
