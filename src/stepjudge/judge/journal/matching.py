"""Which calls of different ranks belong together, and which have no partner."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from stepjudge.judge.journal.reading import Log
from stepjudge.protocol.journal import CAPACITY, DROPPED, NOBODY, Call, Op

MESSAGES = (Op.send, Op.recv)
LOCAL = (Op.backward, Op.optimizer)

Meeting = dict[int, Call]
"""The calls that should be one exchange, by rank."""


def ranks_in(members: int) -> list[int]:
    return [rank for rank in range(members.bit_length()) if members >> rank & 1]


def participants(rank: int, call: Call) -> list[int]:
    if call.op in MESSAGES and call.peer != NOBODY:
        return [rank, call.peer]
    return ranks_in(call.members)


def agree(meeting: Meeting) -> bool:
    """Whether these calls are the same collective, or two ends of one message."""
    calls = meeting.values()
    if any(call.op in MESSAGES or call.op == Op.all_to_all for call in calls):
        return len({Op.send if call.op in MESSAGES else call.op for call in calls}) == 1
    return len({(call.op, call.peer, call.size) for call in calls}) == 1


def waited_twice(call: Call) -> bool:
    return call.op in MESSAGES and call.wait_start > call.wait_end > 0


class Matching:
    def __init__(self, logs: list[Log]) -> None:
        self.logs = logs
        self._meetings: dict[tuple[int, ...], Meeting] = defaultdict(dict)
        # A receive from any source upsets the numbering, so to such a rank only totals count.
        self._open_to_all: set[tuple[int, ...]] = set()
        self._in_flight: Counter[tuple[int, ...]] = Counter()
        for rank, call in self.exchanges():
            self._meetings[_key(rank, call)][rank] = call
            if call.op in MESSAGES:
                self._in_flight[_inbox(rank, call)] += 1 if call.op == Op.send else -1
                if call.peer == NOBODY:
                    self._open_to_all.add(_inbox(rank, call))

    def exchanges(self) -> Iterator[tuple[int, Call]]:
        for rank, log in enumerate(self.logs):
            yield from ((rank, call) for call in log.calls.values() if call.op not in LOCAL)

    def meeting(self, rank: int, call: Call) -> Meeting:
        alone = call.op == Op.store_wait or self._unnumbered(rank, call)
        return {rank: call} if alone else self._meetings[_key(rank, call)]

    def absent(self, rank: int, call: Call) -> list[int]:
        """The participants that have not come to this call."""
        needed = participants(rank, call)
        if self._unnumbered(rank, call):
            surplus = self._in_flight[_inbox(rank, call)] * (1 if call.op == Op.send else -1)
            return [other for other in needed if other != rank] if surplus > 0 else []
        meeting = self.meeting(rank, call)
        return [other for other in needed if other not in meeting] if rank in needed else []

    def matched(self, rank: int, call: Call) -> bool:
        return not self.absent(rank, call) and agree(self.meeting(rank, call))

    @cached_property
    def unmatched(self) -> list[list[Call]]:
        """For each rank, oldest first. A full journal's oldest calls have lost their partners."""
        return [
            [
                call
                for index, call in log.calls.items()
                if index >= log.header.calls - CAPACITY // 2
                if call.op not in LOCAL and not self.matched(rank, call)
            ]
            for rank, log in enumerate(self.logs)
        ]

    def dropped_in_the_way(self, rank: int, call: Call) -> tuple[int, Call] | None:
        """A message without a handle holds up its other end, and all else on its connection."""
        ranks = {NOBODY, *participants(rank, call)}
        between = (pair for pair in self._dropped if {pair[0], pair[1].peer} <= ranks)
        return next((pair for pair in between if pair[1].group == call.group), None)

    @cached_property
    def _dropped(self) -> list[tuple[int, Call]]:
        """But for the sends that arrived all the same. Sends come first, being the surer."""
        dropped = [
            (rank, call)
            for rank, call in self.exchanges()
            if call.op in MESSAGES and call.wait_end == DROPPED
            if not any(
                c.op == Op.recv and c.wait_end > 0 for c in self.meeting(rank, call).values()
            )
        ]
        return sorted(dropped, key=lambda pair: (pair[1].op != Op.send, pair[1].issued))

    def _unnumbered(self, rank: int, call: Call) -> bool:
        return call.op in MESSAGES and _inbox(rank, call) in self._open_to_all


def _inbox(rank: int, call: Call) -> tuple[int, ...]:
    return call.group, call.tag, call.peer if call.op == Op.send else rank


def _key(rank: int, call: Call) -> tuple[int, ...]:
    key = (call.group, call.members, call.number)
    if call.op not in MESSAGES:
        return key
    return (*key, call.tag, *((rank, call.peer) if call.op == Op.send else (call.peer, rank)))
