"""The ranks' journals, read from outside. Any bytes at all are a journal."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from stepjudge.judge.buffers import Buffer
from stepjudge.protocol.journal import (
    CALL,
    CAPACITY,
    HEADER,
    SIZE,
    THREAD,
    THREADS_OFFSET,
    Call,
    Header,
    Op,
    Thread,
    offset_of,
)

_OPS = frozenset(Op)


class Current(NamedTuple):
    """A call that a thread is in."""

    call: Call
    line: int
    in_background: bool


@dataclass(frozen=True)
class Log:
    """One rank's journal at one moment."""

    header: Header
    calls: dict[int, Call]
    """By index, oldest first."""
    threads: tuple[Thread, ...] = ()

    @property
    def current(self) -> list[Current]:
        """The main thread's call, and then the others', oldest first."""
        threads = [Thread(self.header.waiting, self.header.line), *sorted(self.threads)]
        return [
            Current(call, thread.line, in_background=bool(position))
            for position, thread in enumerate(threads)
            if (call := self.calls.get(thread.waiting - 1))
        ]

    @property
    def latest(self) -> list[Call]:
        """The calls of the latest `inner_steps`."""
        return [call for index, call in self.calls.items() if index >= self.header.first]


class Journals:
    def __init__(self, ranks: int, stack: ExitStack) -> None:
        buffers = [stack.enter_context(Buffer.sparse(SIZE)) for _ in range(ranks)]
        self.descriptors = [buffer.descriptor for buffer in buffers]

    def header(self, rank: int) -> Header:
        return Header._make(HEADER.unpack(os.pread(self.descriptors[rank], HEADER.size, 0)))

    def threads(self, rank: int) -> tuple[Thread, ...]:
        table = os.pread(self.descriptors[rank], SIZE - THREADS_OFFSET, THREADS_OFFSET)
        return tuple(Thread._make(fields) for fields in THREAD.iter_unpack(table) if fields[0])

    def read(self) -> list[Log]:
        return [self._log(rank) for rank in range(len(self.descriptors))]

    def _log(self, rank: int) -> Log:
        header, ranks = self.header(rank), len(self.descriptors)
        indices = range(max(0, header.calls - CAPACITY), header.calls)
        data = os.pread(self.descriptors[rank], HEADER.size + len(indices) * CALL.size, 0)
        calls = ((i, Call._make(CALL.unpack_from(data, offset_of(i)))) for i in indices)
        possible = {i: call for i, call in calls if _possible(call, ranks)}
        return Log(header, possible, self.threads(rank))


def _possible(call: Call, ranks: int) -> bool:
    known = call.op in _OPS and -1 <= call.peer < ranks and not call.members >> ranks
    return known and min(call.elements, call.size) >= 0
