"""A rank's trace, read from outside. Any bytes at all are a trace, and none becomes text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepjudge.protocol.trace import HEADER, SKETCH, Flow, Header, Kind
from stepjudge.protocol.trajectory import Floats

Tokens = NDArray[np.int64]
"""Places among a step's tokens, counted over all replicas' rows. −1 is none."""

_MOST_RECORDS = 1 << 19


class Point(NamedTuple):
    module: str
    side: Kind

    def __str__(self) -> str:
        return f"the {self.side.name} of {self.module}"


@dataclass(frozen=True)
class Sketch:
    point: Point
    rows: int
    width: int
    flow: int
    values: Floats
    """[tokens, SKETCH]."""
    gradient: Floats | None
    """Zero if it was awaited in vain."""


@dataclass
class Call:
    """An outermost call of a module, with all that was noted until the next."""

    rank: int
    module: str
    positions: Floats | None = None
    sketches: list[Sketch] = field(default_factory=list)
    weights: dict[int, Floats] = field(default_factory=dict)
    gradients: dict[int, Floats] = field(default_factory=dict)
    """The weights'. That of a frozen weight is empty."""

    @property
    def input(self) -> Sketch | None:
        return next((s for s in self.sketches[:1] if s.point == (self.module, Kind.input)), None)

    @property
    def trained(self) -> bool:
        return any(sketch.flow == Flow.arrived for sketch in self.sketches)

    @property
    def idle(self) -> bool:
        """It returned its input, as a pipeline's stand-in for another stage's layer does."""
        ends = [sketch.values for sketch in self.sketches]
        return len(ends) == 2 and np.array_equal(ends[0], ends[1])


@dataclass(frozen=True)
class RankTrace:
    calls: list[Call]
    complete: bool


def module_names(trusted: memoryview) -> list[str]:
    """Only from a trusted run's trace, which begins with them."""
    return bytes(next(_records(trusted))[1]).decode().split()


def read_traces(traces: Sequence[memoryview], names: Sequence[str]) -> list[RankTrace]:
    return [_read_trace(trace, rank, names) for rank, trace in enumerate(traces)]


def _read_trace(data: memoryview, rank: int, names: Sequence[str]) -> RankTrace:
    calls: list[Call] = []
    latest: dict[int, Floats] = {}
    for count, (header, body) in enumerate(_records(data)):
        if header.kind == Kind.full or count == _MOST_RECORDS:
            return RankTrace(calls, complete=False)
        values = np.frombuffer(body, np.float32)
        name = names[header.subject] if 0 <= header.subject < len(names) else None
        if header.kind == Kind.call and name:
            calls.append(Call(rank, name))
        elif not calls:
            continue
        elif header.kind == Kind.positions:
            calls[-1].positions = values
        elif header.kind == Kind.weight:
            latest[header.subject] = values if len(values) else latest.get(header.subject, values)
            calls[-1].weights.setdefault(header.subject, latest[header.subject])
        elif header.kind == Kind.gradient:
            calls[-1].gradients.setdefault(header.subject, values)
        elif header.kind in (Kind.input, Kind.output) and name:
            calls[-1].sketches += _sketch(Point(name, Kind(header.kind)), header, values)
    return RankTrace(calls, complete=True)


def _records(data: memoryview) -> Iterator[tuple[Header, memoryview]]:
    end = 0
    while (start := end + HEADER.size) <= len(data):
        header = Header._make(HEADER.unpack_from(data, end))
        end = start + header.size
        if not header.kind or header.size % 4 or not start <= end <= len(data):
            return
        yield header, data[start:end]


def _sketch(point: Point, header: Header, values: Floats) -> Iterator[Sketch]:
    parts = 1 if header.flow == Flow.not_needed else 2
    if header.rows > 0 and len(values) and not len(values) % (parts * header.rows * SKETCH):
        own, *gradient = values.reshape(parts, -1, SKETCH)
        yield Sketch(point, header.rows, header.width, header.flow, own, next(iter(gradient), None))
