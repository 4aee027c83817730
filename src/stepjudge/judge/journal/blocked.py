"""The call that each rank waits in, if that call can never end."""

from collections import defaultdict, deque
from functools import partial
from typing import NamedTuple

from stepjudge.judge.journal.matching import Matching
from stepjudge.protocol.journal import Call, Op

# NCCL buffers a small message, so its send can end before its receive has begun.
_BUFFERED_BYTES = 1 << 20


class Blocked(NamedTuple):
    call: Call
    absent: list[int]
    """The ranks that have not come to it."""


def blocked_ranks(matching: Matching, ranks: list[int], on_gpu: bool) -> dict[int, Blocked]:
    stuck = _Streams(matching).stuck if on_gpu else partial(_stuck_on_cpu, matching)
    return {rank: blocked for rank in ranks if (blocked := stuck(rank))}


def _stuck_on_cpu(matching: Matching, rank: int) -> Blocked | None:
    lost = matching.unmatched
    if (call := matching.logs[rank].current) is None:
        if not lost[rank]:
            return None
        call = lost[rank][0]  # Torch waits for it in C++.
    elif matching.matched(rank, call):
        # A call that has all its partners ends in time, unless it is behind one that hasn't.
        meeting = matching.meeting(rank, call).items()
        if not any(lost[other] and lost[other][0].issued < own.issued for other, own in meeting):
            return None
    return Blocked(call, matching.absent(rank, call))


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

    def stuck(self, rank: int) -> Blocked | None:
        """The default stream's wait, or else the host's own call, or else another stream's."""
        heads = [own[0] for (r, _), own in self._waits.items() if r == rank and own]
        current = self._matching.logs[rank].current
        if current and (current in self._lost[rank] or self._late(rank, current)):
            heads.append(current)  # NCCL connects inside a call, and a barrier waits in there.
        if not heads:
            return None
        call = min(heads, key=lambda call: bool(call.wait_stream))
        return Blocked(call, self._matching.absent(rank, call) + self._late(rank, call))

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
