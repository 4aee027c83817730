"""The ranks' journals, read from outside. Any bytes at all are a journal."""

import os
from contextlib import ExitStack
from dataclasses import dataclass

from stepjudge.judge.buffers import Buffer
from stepjudge.protocol.journal import CALL, CAPACITY, HEADER, SIZE, Call, Header, Op, offset_of

_OPS = frozenset(Op)


@dataclass(frozen=True)
class Log:
    """One rank's journal at one moment."""

    header: Header
    calls: dict[int, Call]
    """By index, oldest first."""

    @property
    def current(self) -> Call | None:
        """The call that the host is in."""
        return self.calls.get(self.header.waiting - 1)

    @property
    def latest(self) -> list[Call]:
        """The calls of the latest `inner_steps`."""
        return [call for index, call in self.calls.items() if index >= self.header.first]


class Journals:
    def __init__(self, ranks: int, stack: ExitStack) -> None:
        self.descriptors = []
        for _ in range(ranks):
            buffer = stack.enter_context(Buffer())
            os.ftruncate(buffer.descriptor, SIZE)
            buffer.fix_size()
            self.descriptors.append(buffer.descriptor)

    def header(self, rank: int) -> Header:
        return Header._make(HEADER.unpack(os.pread(self.descriptors[rank], HEADER.size, 0)))

    def read(self) -> list[Log]:
        return [self._log(rank) for rank in range(len(self.descriptors))]

    def _log(self, rank: int) -> Log:
        header, ranks = self.header(rank), len(self.descriptors)
        indices = range(max(0, header.calls - CAPACITY), header.calls)
        data = os.pread(self.descriptors[rank], HEADER.size + len(indices) * CALL.size, 0)
        calls = ((i, Call._make(CALL.unpack_from(data, offset_of(i)))) for i in indices)
        return Log(header, {i: call for i, call in calls if _possible(call, ranks)})


def _possible(call: Call, ranks: int) -> bool:
    known = call.op in _OPS and -1 <= call.peer < ranks and not call.members >> ranks
    return known and min(call.elements, call.size) >= 0
