"""The reference's trace, by step and token, for others to be compared with."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from stepjudge.judge.explain.reading import Call, Point, RankTrace, Tokens
from stepjudge.protocol.trace import SKETCH, Flow, Kind
from stepjudge.protocol.trajectory import Floats


@dataclass(frozen=True)
class Placed:
    """A call, and which of a step's tokens it was given."""

    call: Call
    tokens: Tokens


@dataclass(frozen=True)
class Step:
    values: dict[Point, Floats] = field(default_factory=dict)
    """[tokens, SKETCH], in the order of the forward pass."""
    gradients: dict[Point, Floats] = field(default_factory=dict)
    weights: dict[int, Floats] = field(default_factory=dict)
    """As the step starts."""
    weight_gradients: dict[int, Floats] = field(default_factory=dict)


@dataclass(frozen=True)
class Baseline:
    rows: int
    """In a step, over all replicas."""
    length: int
    steps: list[Step]
    widths: dict[Point, int]
    """In the order of the forward pass."""

    @classmethod
    def of(cls, steps: Sequence[list[Placed]], rows: int, length: int) -> "Baseline":
        widths: dict[Point, int] = {}
        made = [_dense(step, rows * length, widths) for step in steps]
        return cls(rows, length, made, widths)


def place_trusted(traces: Sequence[RankTrace], rows: int, length: int) -> list[list[Placed]]:
    """By step, as far as every trace goes. Each rank takes its share of the rows in order."""
    share = -(-rows // len(traces))
    steps: dict[int, list[Placed]] = defaultdict(list)
    reached = []
    for rank, trace in enumerate(traces):
        done, step, tokens = 0, 0, None
        for call in trace.calls:
            if call.module == trace.calls[0].module and call.input:  # A forward pass starts.
                tokens = None
                if call.trained:
                    step, first = divmod(done, share)
                    start = (rank * share + first) * length
                    tokens = np.arange(start, start + call.input.rows * length)
                    tokens[tokens >= rows * length] = -1
                    done += call.input.rows
            if tokens is not None:
                steps[step].append(Placed(call, tokens))
        reached.append(step + trace.complete)
    return [steps[step] for step in range(min(reached))]


def _dense(calls: list[Placed], size: int, widths: dict[Point, int]) -> Step:
    step = Step()
    for placed in calls:
        real, call = placed.tokens >= 0, placed.call
        for sketch in call.sketches:
            # Of a module without gradients, the rotary embedding, only the output counts.
            wanted = sketch.flow == Flow.arrived or (
                sketch.flow == Flow.not_needed
                and (sketch.point.side == Kind.output or not sketch.width)
            )
            if wanted and len(sketch.values) == len(real):
                widths.setdefault(sketch.point, sketch.width)
                for table, found in (step.values, sketch.values), (step.gradients, sketch.gradient):
                    if found is not None:
                        if sketch.point not in table:
                            table[sketch.point] = np.zeros((size, SKETCH), np.float32)
                        table[sketch.point][placed.tokens[real]] = found[real]
        _merge(step.weights, call.weights.items())
        _merge(step.weight_gradients, call.gradients.items())
    return step


def _merge(table: dict[int, Floats], shards: Iterable[tuple[int, Floats]]) -> None:
    for number, values in shards:
        table[number] = np.where(np.isnan(known := table.get(number, values)), values, known)
