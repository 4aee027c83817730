"""The crown's history as steps. Places are in percent, so that it stretches but not its text."""

import math
from datetime import datetime, timedelta
from typing import NamedTuple

from stepjudge.contract.views import Crown


class Step(NamedTuple):
    reign: Crown
    left: float
    right: float
    top: float
    previous_top: float | None
    """None if the crown was vacant before it."""


class Tick(NamedTuple):
    at: float
    label: str


class Chart(NamedTuple):
    steps: list[Step]
    scores: list[Tick]
    times: list[Tick]


def draw(reigns: list[Crown], end: datetime) -> Chart:
    """The axis doesn't start at 0: gains are small beside the scores."""
    levels = _round_levels([reign.final_score for reign in reigns])
    moments = [time for reign in reigns for time in (reign.since, reign.until) if time]
    start, last = min(moments), max(moments)
    # The last reign must have some width, however new it is.
    span = max(end - start, (last - start) * 1.08, timedelta(minutes=2))

    def x(time: datetime | None) -> float:
        return round(100 * ((time - start) / span), 2) if time else 100

    def y(score: float) -> float:
        return round(100 * (levels[-1] - score) / (levels[-1] - levels[0]), 2)

    steps: list[Step] = []
    for reign in reigns:
        left, right = x(reign.since), x(reign.until)
        previous = steps[-1].top if steps and steps[-1].reign.until == reign.since else None
        steps.append(Step(reign, left, max(left, right), y(reign.final_score), previous))
    style = "%b %d" if span > timedelta(days=3) else "%b %d %H:%M"
    times = [Tick(at, format(start + span * at / 100, style)) for at in (0, 50, 100)]
    return Chart(steps, [Tick(y(level), f"{level:g}%") for level in levels], times)


def _round_levels(scores: list[float]) -> list[float]:
    """A few round numbers, from below the lowest score to above the highest."""
    low, high = min(scores), max(scores)
    rough = max(high - low, high / 50, 0.01) / 4
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first, last = max(0, math.ceil(low / step) - 1), math.floor(high / step) + 1
    return [count * step for count in range(first, last + 1)]
