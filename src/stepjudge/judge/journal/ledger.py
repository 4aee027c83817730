"""What each rank sent and how long it waited, by operation and group."""

from collections import defaultdict
from collections.abc import Iterator

from stepjudge.contract.profile import LedgerRow
from stepjudge.judge.journal.matching import LOCAL, ranks_in
from stepjudge.judge.journal.reading import Log
from stepjudge.judge.journal.wording import group_name, name_ranks
from stepjudge.protocol.journal import CAPACITY, NOBODY, WORLD, Call, Op

_MOST_ROWS = 64
"""For each rank."""
_NARROW = ("bfloat16", "float16", "float8")


def ledger(logs: list[Log], timed: bool) -> list[LedgerRow]:
    rows = []
    for rank, log in enumerate(logs):
        kinds = defaultdict(list)
        for call in log.latest:
            if call.op not in LOCAL:
                kinds[call.op, call.group != WORLD, call.members].append(call)
        rows += [_row(rank, calls, timed) for _, calls in sorted(kinds.items())[:_MOST_ROWS]]
    return rows


def waits(call: Call) -> Iterator[tuple[int, int]]:
    """When a call held its rank up: while it was made, and while it was waited for."""
    for start, end in (call.issued, call.launched), (call.wait_start, call.wait_end):
        if 0 < start < end:
            yield start, end


def gaps(logs: list[Log]) -> Iterator[str]:
    if any(log.header.calls - log.header.first > CAPACITY for log in logs):
        yield f"The ledger has only each rank's last {CAPACITY:,} calls."


def stray_messages(logs: list[Log], file: str) -> Iterator[str]:
    if strays := _subgroup_on_world(logs):
        ranks, call = strays
        yield (
            f"{file}:{call.line}: {name_ranks(ranks)} exchange messages on the world group. If "
            "they are meant as a subgroup, pass its group=."
        )


def narrow_dtype(logs: list[Log]) -> str | None:
    """A dtype below float32 in which a good part of the numbers were sent, in our own spelling."""
    calls = [call for log in logs for call in log.latest]
    total = sum(call.elements for call in calls)
    for name in _NARROW:
        if 10 * sum(c.elements for c in calls if c.dtype.startswith(name.encode())) > total:
            return name
    return None


def _row(rank: int, calls: list[Call], timed: bool) -> LedgerRow:
    waited = sum(end - start for call in calls for start, end in waits(call))
    return LedgerRow(
        rank=rank,
        operation=Op(calls[0].op).name,
        group=group_name(calls[0]),
        calls=len(calls),
        bytes=sum(call.size for call in calls),
        sent_bytes=round(sum(call.size * share_sent(rank, call) for call in calls)),
        wait_seconds=waited / 1e9 if timed else None,
    )


def share_sent(rank: int, call: Call) -> float:
    """How much of the payload this rank must send, with the best algorithm."""
    size, root = max(1, call.members.bit_count()), rank == call.peer
    match call.op:
        case Op.all_reduce:
            return 2 * (size - 1) / size
        case Op.all_gather | Op.reduce_scatter | Op.all_to_all:
            return (size - 1) / size
        case Op.broadcast:
            return root * (size - 1)
        case Op.scatter:
            return root * (size - 1) / size
        case Op.reduce:
            return not root
        case Op.gather:
            return (not root) / size
    return call.op == Op.send


def _subgroup_on_world(logs: list[Log]) -> tuple[list[int], Call] | None:
    """Ranks whose messages on the world group, all told, reach only some of the world."""
    sends = {
        (rank, call.peer): call
        for rank, log in enumerate(logs)
        for call in reversed(log.latest)
        if call.op == Op.send and call.group == WORLD and call.peer != NOBODY
    }
    # Gathering the result goes one way, and would join all ranks up.
    sends = {ends: call for ends, call in sends.items() if ends[::-1] in sends} or sends
    pairs = {1 << sender | 1 << receiver: call for (sender, receiver), call in sends.items()}
    if not pairs:
        return None
    reached = min(pairs)
    for _ in logs:
        for pair in pairs:
            reached |= pair if pair & reached else 0
    return (ranks_in(reached), pairs[min(pairs)]) if reached.bit_count() < len(logs) else None
