"""A replay's tally, seen by row, by position, by step and by layer. Each view has its own limits.

A token's *lack* is its overlap divided by its response. It is near 0 if the token was trained, and
near 1 if it was not.
"""

import re
from dataclasses import dataclass

import numpy as np

from stepjudge.contract.limits import AuditLimits
from stepjudge.judge.verify.measure import Doubles
from stepjudge.protocol.messages import Layout
from stepjudge.protocol.tally import Tally

LEAST_LACK = 0.3
STANDARD_ERRORS = 12
"""So many, because tokens aren't independent, and the noise has heavy tails."""
LEAST_WITNESSES = 200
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
    spread: View
    """The root mean square of a step's lacks."""
    layers: View
    """The share of witnesses that flipped: in each of `layer_names`, then in the whole model."""
    layer_names: list[str]

    @property
    def by_step(self) -> Doubles:
        """The worst share of a limit."""
        views = self.rows, self.positions, self.stretches, self.spread, self.layers
        worst: Doubles = np.hstack([view.shares for view in views]).max(axis=1)
        return worst


@np.errstate(over="ignore", invalid="ignore")
def views_of(tally: Tally, run: int, layout: Layout, limits: AuditLimits) -> Views:
    lacks, responses = lacks_of(tally, run)
    flipped, witnesses = witnesses_of(tally, run, layout)
    # Counts are rough, so the run gets two standard errors off.
    flips = np.maximum(flipped - 2 * np.sqrt(flipped), 0) / np.maximum(witnesses, 1)
    noise = np.array(limits.noise)
    return Views(
        lacks,
        responses,
        mean_lack(lacks, responses, noise, over=2),
        mean_lack(lacks, responses, noise, over=1),
        mean_lack(stretches(lacks), stretches(responses), noise, over=1),
        View(spread_of(lacks, responses), np.array(limits.spread)[:, None]),
        View(flips * (witnesses >= LEAST_WITNESSES), np.array(limits.layers)),
        layers_of(layout),
    )


def lacks_of(tally: Tally, run: int) -> tuple[Doubles, Doubles]:
    """With the responses."""
    responses = np.maximum(tally.responses.astype(np.float64), _TINY)
    return tally.overlaps[run] / responses, responses


def witnesses_of(tally: Tally, run: int, layout: Layout) -> tuple[Doubles, Doubles]:
    """Those that flipped, and all. Both are by step: in each layer, then in the whole model."""
    owners, names = [layer_of(weight.name) for weight in layout.weights], layers_of(layout)
    members = np.array([[*(owner == name for name in names), True] for owner in owners], np.float64)
    flipped, witnesses = tally.flipped[run] @ members, tally.witnesses @ members
    flipped[0] = 0  # AdamW's first step is a sign, so its few witnesses have no gradient.
    return flipped, witnesses


def mean_lack(lacks: Doubles, responses: Doubles, noise: Doubles, over: int) -> View:
    total = responses.sum(over)
    return View((lacks * responses).sum(over) / total, lack_limits(noise, total))


def lack_limits(noise: Doubles, responses: Doubles) -> Doubles:
    """`noise` is each step's standard error for a response of 1. A larger gradient shows better."""
    return np.maximum(LEAST_LACK, STANDARD_ERRORS * noise[:, None] / np.sqrt(responses))


def layers_of(layout: Layout) -> list[str]:
    return list(dict.fromkeys(layer_of(weight.name) for weight in layout.weights))


def layer_of(name: str) -> str:
    """A transformer block, or for a weight outside them its module."""
    block = re.match(r".*?\.\d+(?=\.)", name)
    return block[0] if block else name.rpartition(".")[0]


def stretches(tokens: Doubles) -> Doubles:
    """[steps, rows × width, stretches]."""
    width = min(_STRETCH, tokens.shape[2])
    count = tokens.shape[2] - width + 1
    return np.concatenate([tokens[..., first : first + count] for first in range(width)], axis=1)


def spread_of(lacks: Doubles, responses: Doubles) -> Doubles:
    spread: Doubles = np.sqrt(np.average(lacks**2, axis=(1, 2), weights=responses))
    return spread[:, None]
