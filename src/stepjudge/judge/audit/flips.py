"""The share of witnesses that a run has flipped, in each place where a saving could be confined.

The places are each branch in each step, each branch over a few steps, each role in each step, and
the whole model in each step. A *branch* is a layer's attention or MLP, and a *role* is the same
matrix in all layers. Some roles are far quieter than the rest, and so show a smaller error.
"""

import re
from collections.abc import Callable

import numpy as np

from stepjudge.judge.verify.limits import role_of
from stepjudge.judge.verify.measure import Doubles
from stepjudge.protocol.messages import Layout
from stepjudge.protocol.tally import Tally

LEAST_WITNESSES = 500
_SPAN = 5


def shares_of(tally: Tally, run: int, layout: Layout) -> tuple[Doubles, Doubles]:
    """With the number of witnesses. Both are [steps, places]."""
    branches, roles = _members(layout, _branch_of), _members(layout, role_of)

    def by_place(counts: Doubles) -> Doubles:
        lately = counts.cumsum(0)
        lately[_SPAN:] -= lately[:-_SPAN].copy()
        whole = counts.sum(1, keepdims=True)
        return np.hstack([counts @ branches, lately @ branches, counts @ roles, whole])

    witnesses = by_place(tally.witnesses.astype(float))
    return by_place(tally.flipped[run].astype(float)) / witnesses.clip(1), witnesses


def standard_error(shares: Doubles, witnesses: Doubles) -> Doubles:
    error: Doubles = np.sqrt(shares * (1 - shares) / witnesses.clip(1))
    return error


def layers_of(layout: Layout) -> list[str]:
    """The layer of each of the first places, which are the branches."""
    branches = dict.fromkeys(_branch_of(weight.name) for weight in layout.weights)
    return 2 * [re.sub(r"(?<=\d)\.\w+$", "", branch) for branch in branches]


def _branch_of(name: str) -> str:
    """For a weight outside the layers, its module."""
    branch = re.match(r".*?\.\d+\.\w+", name)
    return branch[0] if branch else name.rpartition(".")[0]


def _members(layout: Layout, group_of: Callable[[str], str]) -> Doubles:
    """[weights, groups]."""
    groups = [group_of(weight.name) for weight in layout.weights]
    members: Doubles = np.equal.outer(groups, list(dict.fromkeys(groups))).astype(float)
    return members
