"""Where each rank's time went."""

from collections.abc import Iterator
from itertools import islice

from stepjudge.contract.profile import Lane, Profile, Span, SpanKind
from stepjudge.judge.journal.ledger import waits
from stepjudge.judge.journal.matching import LOCAL, Matching
from stepjudge.judge.journal.wording import action_on_group
from stepjudge.protocol.journal import Call, Op

_MOST_SPANS = 20_000
"""Kept for each rank. The totals count them all."""

_Raw = tuple[int, int, SpanKind, Call | None]


def profile(matching: Matching) -> Profile | None:
    headers = [log.header for log in matching.logs]
    if not all(0 < header.entered < header.returned for header in headers):
        return None
    start, end = min(h.entered for h in headers), max(h.returned for h in headers)
    lanes = [_lane(matching, rank, start, end) for rank in range(len(headers))]
    seconds = (end - start) / 1e9
    return Profile(
        seconds=seconds,
        bubble_share=sum(lane.idle for lane in lanes) / seconds / len(lanes),
        slowest_rank=max(lanes, key=lambda lane: lane.compute).rank,
        lanes=lanes,
    )


def _lane(matching: Matching, rank: int, start: int, end: int) -> Lane:
    log = matching.logs[rank]
    edges: list[_Raw] = [
        (start, log.header.entered, "idle", None),
        (log.header.returned, end, "idle", None),
    ]
    held = list(_disjoint([*edges, *_held_up(matching, rank)], start, end))
    idle = sum(stop - begin for begin, stop, kind, _ in held if kind == "idle")
    busy = sum(stop - begin for begin, stop, _, _ in held)
    local: list[_Raw] = [(c.issued, c.launched, "compute", c) for c in log.latest if c.op in LOCAL]
    spans = sorted([*held, *_disjoint(local, start, end)], key=lambda raw: (raw[0], -raw[1]))
    return Lane(
        rank=rank,
        compute=(end - start - busy) / 1e9,
        communication=(busy - idle) / 1e9,
        idle=idle / 1e9,
        peak_memory=max(0, log.header.peak_memory),
        spans=[_span(raw, start) for raw in islice(spans, _MOST_SPANS)],
    )


def _held_up(matching: Matching, rank: int) -> Iterator[_Raw]:
    """A rank is idle until the last of its partners has come. After that, bytes can move."""
    for call in matching.logs[rank].latest:
        if call.op not in LOCAL:
            ready = max(other.issued for other in matching.meeting(rank, call).values())
            for start, end in waits(call):
                yield start, min(end, ready), "idle", call
                yield max(start, ready), end, "communication", call


def _disjoint(spans: list[_Raw], start: int, end: int) -> Iterator[_Raw]:
    """Threads and streams wait side by side. A moment counts once."""
    for begin, stop, kind, call in sorted(spans, key=lambda raw: raw[:2]):
        if (begin := max(begin, start)) < (stop := min(stop, end)):
            yield begin, stop, kind, call
            start = stop


def _span(raw: _Raw, origin: int) -> Span:
    begin, stop, kind, call = raw
    if call is None:
        name = "outside inner_steps"
    elif call.op in LOCAL or call.op == Op.new_group:
        name = Op(call.op).name
    else:
        name = action_on_group(call)
    line = call.line if call else 0
    return Span((begin - origin) // 1000, (stop - origin) // 1000, kind, name, line)
