"""A profile, as lanes in the terminal and as a trace for Perfetto."""

import json
import time
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from stepjudge.cli.render.tables import literal, new_table
from stepjudge.contract.profile import Lane, Profile, SpanKind
from stepjudge.contract.verdict import Diagnostics
from stepjudge.paths import write_atomically

# Three shades, so that the lanes can be read without colour.
_MARKS: dict[SpanKind, tuple[str, str]] = {
    "compute": ("█", "green"),
    "communication": ("▒", "cyan"),
    "idle": ("·", "red"),
}
_SIDE_COLUMNS = 38


def print_profile(console: Console, profile: Profile) -> None:
    width = max(10, console.width - _SIDE_COLUMNS)
    table = new_table(">rank", f"0 to {profile.seconds:.2f} s", ">█", ">▒", ">·", ">peak memory")
    for lane in profile.lanes:
        shares = (
            f"{s / profile.seconds:.0%}" for s in (lane.compute, lane.communication, lane.idle)
        )
        memory = f"{lane.peak_memory / 2**20:,.0f} MiB"
        table.add_row(str(lane.rank), draw_lane(lane, profile.seconds, width), *shares, memory)
    console.print(table)
    legend = ((f"{mark} {kind}  ", style) for kind, (mark, style) in _MARKS.items())
    console.print(Text.assemble(*legend))
    slowest = profile.lanes[profile.slowest_rank]
    console.print(
        f"Bubble: {profile.bubble_share:.0%} of the ranks' time is idle. "
        f"Slowest stage: rank {slowest.rank}, with {slowest.compute:.2f} s of compute."
    )
    if profile.trace:
        console.print(literal(f"Open {profile.trace} at https://ui.perfetto.dev"), soft_wrap=True)


def draw_lane(lane: Lane, seconds: float, width: int) -> Text:
    """A cell holds many spans. What it can't show is carried over, so the shares stay true."""
    cell = 1e6 * seconds / width
    held = [dict.fromkeys(_MARKS, 0.0) for _ in range(width)]
    for span in lane.spans:
        if span.kind != "compute":
            for i in range(int(span.start / cell), min(width, int(span.end / cell) + 1)):
                held[i][span.kind] += min(span.end, (i + 1) * cell) - max(span.start, i * cell)
    text, owed = Text(), dict.fromkeys(_MARKS, 0.0)
    for times in held:
        times["compute"] = cell - sum(times.values())
        owed = {kind: owed[kind] + times[kind] for kind in owed}
        shown = max((kind for kind in owed if times[kind] > 0), key=owed.__getitem__)
        owed[shown] -= cell
        text.append(*_MARKS[shown])
    return text


def save_trace(notes: Diagnostics, file: str, folder: Path) -> None:
    if notes.profile is None:
        return
    path = folder / f"{Path(file).stem[:100]}-{time.strftime('%Y%m%d-%H%M%S')}.json"
    try:
        write_atomically(path, json.dumps(trace_events(notes.profile, file)).encode())
        notes.profile.trace = str(path)
    except OSError as error:
        notes.notices.append(f"The trace was not saved: {error}")


def trace_events(profile: Profile, file: str) -> dict[str, Any]:
    """Chrome's trace format. Each rank is a process, with its waits on a track of their own."""
    events: list[dict[str, Any]] = []
    for lane in profile.lanes:
        names = [("process", 0, f"rank {lane.rank}"), ("thread", 1, "work"), ("thread", 2, "waits")]
        events += [
            {
                "ph": "M",
                "name": f"{what}_name",
                "pid": lane.rank,
                "tid": tid,
                "args": {"name": name},
            }
            for what, tid, name in names
        ]
        whole = {"name": "timed steps", "ts": 0, "dur": round(1e6 * profile.seconds)}
        events.append({"ph": "X", "pid": lane.rank, "tid": 1, **whole})
        events += [
            {
                "ph": "X",
                "pid": lane.rank,
                "tid": 1 if span.kind == "compute" else 2,
                "name": f"idle: {span.name}" if span.kind == "idle" else span.name,
                "cat": span.kind,
                "ts": span.start,
                "dur": span.end - span.start,
                "args": {"at": f"{file}:{span.line}"} if span.line else {},
            }
            for span in lane.spans
        ]
    return {"traceEvents": events, "displayTimeUnit": "ms"}
