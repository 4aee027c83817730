"""The optimizer on the reference's gradients, to see which change would give a file's weights.

A real change also moves the later gradients a little, which this can't follow. So even the right
one leaves some of the error unexplained.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepjudge.hparams.settings import Optimizer
from stepjudge.judge.verify.measure import Doubles

EPS = 1e-8
"""Torch's default."""
_ROUNDS = 8
_NUDGE = 1e-4
_LEAST_ELEMENTS = 10
"""For each value that is fitted."""


class Fit(NamedTuple):
    values: Doubles
    unexplained: float
    """The share of the error that remains."""


@dataclass(frozen=True)
class Simulation:
    """The training of some of the weights' elements, in numpy."""

    optimizer: Optimizer
    initial: Doubles
    gradients: Doubles
    """[steps, elements]."""
    error: Doubles
    """The file's final values minus the reference's."""

    def only(self, chosen: NDArray[np.int64]) -> "Simulation":
        return Simulation(
            self.optimizer, self.initial[chosen], self.gradients[:, chosen], self.error[chosen]
        )

    def final(
        self,
        gradients: Doubles | None = None,
        lr: Doubles | float | None = None,
        weight_decay: Doubles | float | None = None,
        beta1: float | None = None,
        beta2: float | None = None,
        eps: float = EPS,
        momentum: float = 0,
    ) -> Doubles:
        """What is not given is the reference's. `lr` may be by step, and the decay by element."""
        right = self.optimizer
        gradients = self.gradients if gradients is None else gradients
        rates = np.broadcast_to(right.lr if lr is None else lr, len(gradients))
        decay = right.weight_decay if weight_decay is None else weight_decay
        beta1 = right.betas[0] if beta1 is None else beta1
        beta2 = right.betas[1] if beta2 is None else beta2
        weights, (first, second) = self.initial, np.zeros((2, len(self.initial)))
        for step, (rate, gradient) in enumerate(zip(rates, gradients, strict=True), 1):
            if right.name == "sgd":
                first = momentum * first + gradient + decay * weights
                weights = weights - rate * first
                continue
            first = beta1 * first + (1 - beta1) * gradient
            second = beta2 * second + (1 - beta2) * np.square(gradient)
            move = first / (1 - beta1**step) / (np.sqrt(second / (1 - beta2**step)) + eps)
            weights = weights * (1 - rate * decay) - rate * move
        return weights

    def unexplained(self, change: Doubles) -> float:
        return _size(self.error - change) / _size(self.error) if self.error.any() else 1

    def fit(self, changed: Callable[[Doubles], Doubles], count: int) -> Fit:
        """The `count` values for which `changed` is nearest to the file's weights.

        `changed` gives the reference's for zeros. This is Gauss-Newton on absolute errors, since
        AdamW turns a gradient near zero into an outlier.
        """
        values = np.zeros(count)
        target = changed(values) + self.error
        rest = self.error
        if not rest.any() or len(rest) < _LEAST_ELEMENTS * count:
            return Fit(values, 1)
        for _ in range(_ROUNDS):
            nudged = np.array([changed(values + nudge) for nudge in _NUDGE * np.eye(count)])
            trust = (np.abs(rest) + np.abs(rest).mean() / 3) ** -0.5
            slopes = (nudged - (target - rest)) / _NUDGE * trust
            if not np.isfinite(slopes).all():
                break
            tries = [
                (values + move, target - changed(values + move))
                for move in _moves(slopes, rest * trust)
            ]
            tried, left = min(tries, key=lambda pair: np.nan_to_num(_size(pair[1]), nan=np.inf))
            if not _size(left) < 0.99 * _size(rest):
                break
            values, rest = tried, left
        return Fit(values, self.unexplained(self.error - rest))


def _moves(slopes: Doubles, rest: Doubles) -> Iterator[Doubles]:
    """Damped more and more, since AdamW hardly feels some changes, such as one factor for all."""
    gram = slopes @ slopes.T
    for damping in (1e-6, 1e-3, 1e-1):
        move = np.linalg.lstsq(gram + damping * np.diag(gram.diagonal()), slopes @ rest)[0]
        yield move / max(1, np.abs(move).max())


def _size(error: Doubles) -> float:
    return float(np.abs(error).sum())
