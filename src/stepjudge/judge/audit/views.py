"""A replay's tally, seen by row, by position, by step and by layer. Each view has its own limits.

A token's *lack* is its overlap divided by its response. It is near 0 if the token was trained, and
near 1 if it was not.
"""

from dataclasses import dataclass

import numpy as np

from stepjudge.contract.limits import AuditLimits
from stepjudge.judge.audit import flips
from stepjudge.judge.verify.measure import Doubles
from stepjudge.protocol.messages import Layout
from stepjudge.protocol.tally import Tally

LEAST_LACK = 0.3
STANDARD_ERRORS = 12
"""So many, because tokens aren't independent, and the noise has heavy tails."""
_STRETCH = 4
_TINY = 1e-30


@dataclass(frozen=True)
class View:
    """Both are [steps, places]."""

    values: Doubles
    limits: Doubles

    @property
    def shares(self) -> Doubles:
        """A value that overflowed is over any limit."""
        return np.nan_to_num(np.abs(self.values) / self.limits, nan=np.inf, posinf=np.inf)


@dataclass(frozen=True)
class Views:
    lacks: Doubles
    responses: Doubles
    """Both are [steps, rows, positions]."""
    rows: View
    positions: View
    stretches: View
    """Each run of a few neighbouring positions."""
    steps: View
    """The mean lack of all of a step's tokens."""
    spread: View
    """The root mean square of a step's lacks."""
    layers: View
    """The share of witnesses that flipped in each place. The first are in `layer_names`."""
    layer_names: list[str]

    @property
    def by_step(self) -> Doubles:
        """The worst share of a limit."""
        views = self.rows, self.positions, self.stretches, self.steps, self.spread, self.layers
        worst: Doubles = np.hstack([view.shares for view in views]).max(axis=1)
        return worst


@np.errstate(over="ignore", invalid="ignore")
def views_of(tally: Tally, run: int, layout: Layout, limits: AuditLimits) -> Views:
    lacks, responses = lacks_of(tally, run)
    flipped, witnesses = flips.shares_of(tally, run, layout)
    # Counts are rough and places many, so the run gets three standard errors off.
    flipped = (flipped - 3 * flips.standard_error(flipped, witnesses)).clip(0)
    noise = np.array(limits.noise)
    return Views(
        lacks,
        responses,
        mean_lack(lacks, responses, noise, over=2),
        mean_lack(lacks, responses, noise, over=1),
        mean_lack(stretches(lacks), stretches(responses), noise, over=1),
        View(mean_of(lacks, responses), np.array(limits.steps)[:, None]),
        View(spread_of(lacks, responses), np.array(limits.spread)[:, None]),
        View(flipped * (witnesses >= flips.LEAST_WITNESSES), np.array(limits.layers)),
        flips.layers_of(layout),
    )


def lacks_of(tally: Tally, run: int) -> tuple[Doubles, Doubles]:
    """With the responses."""
    responses = np.maximum(tally.responses.astype(np.float64), _TINY)
    return tally.overlaps[run] / responses, responses


def mean_lack(lacks: Doubles, responses: Doubles, noise: Doubles, over: int) -> View:
    total = responses.sum(over)
    return View((lacks * responses).sum(over) / total, lack_limits(noise, total))


def lack_limits(noise: Doubles, responses: Doubles) -> Doubles:
    """`noise` is each step's standard error for a response of 1. A larger gradient shows better."""
    return np.maximum(LEAST_LACK, STANDARD_ERRORS * noise[:, None] / np.sqrt(responses))


def stretches(tokens: Doubles) -> Doubles:
    """[steps, rows × width, stretches]."""
    width = min(_STRETCH, tokens.shape[2])
    count = tokens.shape[2] - width + 1
    return np.concatenate([tokens[..., first : first + count] for first in range(width)], axis=1)


def mean_of(lacks: Doubles, responses: Doubles) -> Doubles:
    mean: Doubles = np.average(lacks, axis=(1, 2), weights=responses)
    return mean[:, None]


def spread_of(lacks: Doubles, responses: Doubles) -> Doubles:
    return np.sqrt(mean_of(lacks**2, responses))
