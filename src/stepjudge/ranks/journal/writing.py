"""Writing a rank's journal."""

import itertools
import mmap
import sys
import threading
import time
from collections.abc import Callable, Sequence
from threading import get_ident
from types import FrameType
from typing import Any

import torch

from stepjudge.protocol.journal import (
    CALL,
    CAPACITY,
    DROPPED,
    SIZE,
    SOMETHING,
    THREAD,
    THREADS_OFFSET,
    WORD,
    Call,
    Header,
    Op,
    Thread,
    offset_of,
)

_HEADER = {name: word for word, name in enumerate(Header._fields)}
_CALLS = _HEADER["calls"]
_ISSUED, _LAUNCHED, _WAIT_LINE, _WAIT_START, _WAIT_END = map(
    Call._fields.index, ("issued", "launched", "wait_line", "wait_start", "wait_end")
)
_WAIT_STREAM = Call._fields.index("wait_stream")


Entry = tuple[int, int]
"""A call's index, and its first word in the journal."""


class Journal:
    """It is written on the clock, with the caches cold, where each Python call costs some µs."""

    def __init__(
        self,
        descriptor: int,
        file: str,
        device: torch.device,
        profile: bool,
        clock: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        self._now = clock
        self.file, self.profile, self._device = file, profile, device
        self.on_gpu = device.type == "cuda"
        self._follows_stream = self.on_gpu and profile
        self._memory = mmap.mmap(descriptor, SIZE)
        self._words = memoryview(self._memory).cast("q")
        self._indices = itertools.count()
        self._events: list[tuple[int, Any]] = []
        self.waiting: dict[int, int] = {}
        """What each thread is in, as in the header. The stack sampler passes it on to the judge."""

    def __getitem__(self, field: str) -> int:
        return self._words[_HEADER[field]]

    def __setitem__(self, field: str, value: int) -> None:
        self._words[_HEADER[field]] = value

    def add(
        self,
        op: Op,
        group: int = 0,
        members: int = 0,
        number: int = 0,
        peer: int = 0,
        tag: int = 0,
        elements: int = 0,
        size: int = 0,
        dtype: bytes = b"",
    ) -> Entry:
        """The thread is in this call until `launched`. NCCL connects inside a group's first."""
        index, words = next(self._indices), self._words
        # Autograd's threads work for the main thread's line.
        offset, line = offset_of(index), self.line(sys._getframe(1)) or self.line(main_frame())
        fields = (op, group, members, number, peer, tag, elements, size, line, self._now())
        stream = self._stream() if self.on_gpu else 0
        CALL.pack_into(self._memory, offset, *fields, 0, 0, 0, 0, stream, 0, dtype)
        if index >= words[_CALLS]:
            words[_CALLS] = index + 1
        if members:  # Local work has none.
            self.waiting[get_ident()] = index + 1
        if self._follows_stream:
            self._follow(offset // WORD + _ISSUED)
        return index, offset // WORD

    def launched(self, entry: Entry) -> None:
        self.waiting[get_ident()], self._words[entry[1] + _LAUNCHED] = 0, self._now()
        if self._follows_stream:
            self._follow(entry[1] + _LAUNCHED)

    def begin_wait(self, entries: Sequence[Entry]) -> None:
        words = self._words
        for _, word in entries:
            words[word + _WAIT_START] = self._now()
            if self.on_gpu:  # On the CPU a stuck rank is still here, for the stack sampler to see.
                words[word + _WAIT_STREAM] = self._stream()
                words[word + _WAIT_LINE] = self.line(sys._getframe(1)) or self.line(main_frame())
                if self._follows_stream:
                    self._follow(word + _WAIT_START)
        self.waiting[get_ident()] = entries[0][0] + 1 if entries else SOMETHING

    def end_wait(self, entries: Sequence[Entry]) -> None:
        self.waiting[get_ident()] = 0
        if entries:  # A batch's time counts once.
            self._words[entries[0][1] + _WAIT_END] = self._now()
            if self._follows_stream:
                self._follow(entries[0][1] + _WAIT_END)

    def let_go(self, entry: Entry) -> None:
        """A message's handle is gone."""
        (index, word), words = entry, self._words
        if not words[word + _WAIT_START] and index >= words[_CALLS] - CAPACITY:
            words[word + _WAIT_END] = DROPPED

    def note_threads(self, threads: Sequence[Thread]) -> None:
        room = SIZE - THREADS_OFFSET
        table = b"".join(THREAD.pack(*thread) for thread in threads)
        self._memory[THREADS_OFFSET:] = table[:room].ljust(room, b"\0")

    def line(self, frame: FrameType | None) -> int:
        """The submission's innermost line, or 0."""
        file = self.file
        while frame is not None:
            if frame.f_code.co_filename == file:
                return frame.f_lineno or 0
            frame = frame.f_back
        return 0

    def enter(self) -> None:
        self._events.clear()
        self["first"], self["returned"], self["entered"] = self["calls"], 0, self._now()
        if self._follows_stream:
            self._follow(_HEADER["entered"])

    def leave(self) -> None:
        """Call it once the device is idle."""
        for word, event in self._events[1:]:
            milliseconds = self._events[0][1].elapsed_time(event)
            self._words[word] = self["entered"] + round(1e6 * milliseconds)
        self["returned"] = self._now()

    def _stream(self) -> int:
        return int(torch.cuda.current_stream(self._device).cuda_stream)

    def _follow(self, word: int) -> None:
        """The host runs ahead of a GPU, so there the time that counts is the calling stream's."""
        if len(self._events) < CAPACITY:
            with torch.cuda.device(self._device):  # A new thread starts out on the first GPU.
                if not torch.cuda.is_current_stream_capturing():
                    self._events.append((word, torch.cuda.Event(enable_timing=True)))
                    self._events[-1][1].record()


def main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)
