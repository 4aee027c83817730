"""The calls that each rank's threads wait in, and whether those can ever end."""

from collections import defaultdict, deque
from functools import partial
from typing import NamedTuple

from stepjudge.judge.journal.matching import Matching, waited_twice
from stepjudge.judge.journal.reading import Current
from stepjudge.protocol.journal import Call, Op

# NCCL buffers a small message, so its send can end before its receive has begun.
_BUFFERED_BYTES = 1 << 20


class Blocked(NamedTuple):
    call: Call
    absent: list[int]
    """The ranks that have not come to it."""
    line: int
    in_background: bool = False
    proven: bool = True
    """If not, the call has all its partners, and only time can tell that it is stuck."""


def blocked_ranks(matching: Matching, ranks: list[int], on_gpu: bool) -> dict[int, list[Blocked]]:
    """Each rank's calls, the most telling first."""
    stuck = _Streams(matching).stuck if on_gpu else partial(_stuck_on_cpu, matching)
    return {rank: blocked for rank in ranks if (blocked := stuck(rank))}


def _stuck_on_cpu(matching: Matching, rank: int) -> list[Blocked]:
    log, lost = matching.logs[rank], matching.unmatched[rank]
    current = log.current
    if lost and not current:  # Torch waits for it in C++, or a thread for its callback.
        current = [Current(lost[0], log.header.line, in_background=False)]
    return [
        Blocked(call, matching.absent(rank, call), line, background, _endless(matching, rank, call))
        for call, line, background in current
    ]


def _endless(matching: Matching, rank: int, call: Call) -> bool:
    if _hopeless(matching, rank, call) or not matching.matched(rank, call):
        return True
    # A call that has all its partners ends in time, unless it is behind one that hasn't.
    lost, meeting = matching.unmatched, matching.meeting(rank, call).items()
    return any(lost[other] and lost[other][0].issued < own.issued for other, own in meeting)


def _hopeless(matching: Matching, rank: int, call: Call) -> bool:
    """Whether a call can't end while all ranks stand still, though it lacks no partner."""
    if call.op == Op.store_wait:
        return not call.tag
    return waited_twice(call) or matching.dropped_in_the_way(rank, call) is not None


class _Streams:
    """A host runs ahead of its GPU, so replay each stream's waits as far as it can have come.

    A wait holds up only its own stream, and the calls that are issued from there later. The events
    that tie streams together are not in the journal, so this errs towards a call that ends.
    """

    def __init__(self, matching: Matching) -> None:
        self._matching = matching
        self._lost = [set(calls) for calls in matching.unmatched]
        self._waits: defaultdict[tuple[int, int], deque[Call]] = defaultdict(deque)
        """Those that have not ended, by rank and stream."""
        for rank, log in enumerate(matching.logs):
            for call in sorted(log.latest, key=lambda call: call.wait_start):
                if call.wait_start:
                    self._waits[rank, call.wait_stream].append(call)
        queues = self._waits.items()
        while free := [own for (rank, _), own in queues if own and self._ends(rank, own[0])]:
            for own in free:
                own.popleft()

    def stuck(self, rank: int) -> list[Blocked]:
        """The default stream's wait, or else a thread's own call, or else another stream's."""
        log = self._matching.logs[rank]
        firsts = [own[0] for (r, _), own in self._waits.items() if r == rank and own]
        current = {own.call: own for own in log.current}
        heads = [current.get(call) or Current(call, log.header.line, False) for call in firsts]
        # NCCL connects inside a call, and a barrier waits in there.
        if all(self._holds_its_thread(rank, call) for call in current):
            heads += current.values()
        if not heads:
            return []
        call, line, in_background = min(heads, key=lambda head: bool(head.call.wait_stream))
        absent = self._matching.absent(rank, call) + self._late(rank, call)
        return [Blocked(call, absent, line, in_background)]

    def _holds_its_thread(self, rank: int, call: Call) -> bool:
        lost = call in self._lost[rank]
        return lost or bool(self._late(rank, call)) or _hopeless(self._matching, rank, call)

    def _ends(self, rank: int, call: Call) -> bool:
        if call.op == Op.send and call.size <= _BUFFERED_BYTES:
            return True
        return call not in self._lost[rank] and not self._late(rank, call)

    def _late(self, rank: int, call: Call) -> list[int]:
        """The ranks whose part in this call is queued behind a wait."""
        return [
            other
            for other, own in self._matching.meeting(rank, call).items()
            if (waits := self._waits.get((other, own.stream))) and waits[0].wait_start < own.issued
        ]
