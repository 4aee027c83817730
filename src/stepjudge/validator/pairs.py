"""The sequential test on pairs of runs: is one file faster than another, beyond noise? Pure.

docs/crown.md gives the rules in words, and tests/validator/test_copies.py their error rates.
"""

import math
from bisect import bisect
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

LEAST_PAIRS = 3
_LEVEL = 4e-5
"""The chance of a false win at each look. A copier can try again and again."""
_CLEAR_GAIN, _CLEAR_LEVEL = 0.05, 2e-3
"""A gain so far beyond any GPU's noise needs less proof, and so fewer pairs."""
_SIGN_LEVEL = 7.5e-5
_FUTILE_LEVEL, _STANDARD_ERRORS_TO_WIN = 0.02, 4.5


class Pair(NamedTuple):
    """Two runs' MFU on one seed. A crash is 0."""

    challenger: float
    holder: float

    @property
    def lead(self) -> float:
        """The logarithm of their ratio. If both crash, the challenger loses."""
        if not self.challenger or not self.holder:
            return math.inf if self.challenger else -math.inf
        return math.log(self.challenger / self.holder)


def challenger_wins(
    pairs: Sequence[Pair], threshold: float, spreads: Sequence[float], max_pairs: int
) -> bool | None:
    """None while the answer is not clear.

    `spreads` are relative differences between earlier runs of one file. They add to what so few
    pairs say about the noise.
    """
    leads, needed = [pair.lead for pair in pairs], math.log1p(threshold)
    losses = sum(lead <= 0 for lead in leads)
    if losses >= len(leads) - losses + 2:
        return False
    if len(leads) < LEAST_PAIRS:
        return None
    by_enough = median(leads) > needed
    # A holder that is slow now and then on purpose would drown a t-test in noise, but not this.
    if by_enough and _sign_tail(losses, len(leads)) <= _SIGN_LEVEL:
        return True
    sample = _Sample(leads, spreads)
    if by_enough and (sample.above(0, _LEVEL) or sample.above(_CLEAR_GAIN, _CLEAR_LEVEL)):
        return True
    if len(leads) >= max_pairs:
        # A holder's crashes are no part of the t-test, and a short match has no sign test.
        return not losses and median(leads) == math.inf
    if by_enough and _sign_tail(losses, max_pairs) <= _SIGN_LEVEL:
        return None
    provable = _STANDARD_ERRORS_TO_WIN * sample.deviation / math.sqrt(max_pairs)
    return False if sample.below(max(needed, provable), _FUTILE_LEVEL) else None


def gain_of(pairs: Sequence[Pair]) -> float | None:
    """The median ratio, less 1, over the pairs without a crash."""
    leads = [pair.lead for pair in pairs if math.isfinite(pair.lead)]
    return math.expm1(median(leads)) if leads else None


def ratio_interval(pairs: Sequence[Pair], confidence: float) -> tuple[float, float, float]:
    """The challenger's MFU ÷ the holder's, and the lowest and highest that the pairs allow."""
    sample = _Sample([pair.lead for pair in pairs], ())
    mean, margin = sample.interval((1 - confidence) / 2)
    return math.exp(mean), math.exp(mean - margin), math.exp(mean + margin)


def student_tail(t: float, freedom: int) -> float:
    """P(T > t). With t = √freedom tan θ, the density is a power of cos θ."""

    def integral(angle: float, power: int) -> float:
        if power < 2:
            return 1 - math.sin(angle) if power else math.pi / 2 - angle
        edge = math.cos(angle) ** (power - 1) * math.sin(angle)
        return ((power - 1) * integral(angle, power - 2) - edge) / power

    angle = math.atan(t / math.sqrt(freedom))
    return integral(angle, freedom - 1) / integral(-math.pi / 2, freedom - 1)


def _sign_tail(losses: int, pairs: int) -> float:
    """The chance that a fair coin loses so few."""
    return math.ldexp(sum(math.comb(pairs, fewer) for fewer in range(losses + 1)), -pairs)


class _Sample:
    """Student's t-test. The challenger's crash is as large a loss as any pair's margin."""

    def __init__(self, leads: Sequence[float], spreads: Sequence[float]) -> None:
        worst = -max((abs(lead) for lead in leads if math.isfinite(lead)), default=0)
        values = [max(lead, worst) for lead in leads if lead < math.inf]
        self._count, self._mean = len(values), fmean(values or [0])
        self._freedom = max(1, self._count - 1 + len(spreads))
        squares = sum((value - self._mean) ** 2 for value in values) + sum(s**2 for s in spreads)
        self.deviation = max(math.sqrt(squares / self._freedom), 1e-9)

    def above(self, lead: float, level: float) -> bool:
        return self._beyond(self._mean - lead, level)

    def below(self, lead: float, level: float) -> bool:
        return self._beyond(lead - self._mean, level)

    def interval(self, level: float) -> tuple[float, float]:
        """The mean, and how far from it `above` and `below` begin to hold."""
        steps = range(100_000)
        t = bisect(steps, -level, key=lambda step: -student_tail(step / 1000, self._freedom)) / 1000
        return self._mean, t * self.deviation / math.sqrt(self._count)

    def _beyond(self, distance: float, level: float) -> bool:
        t = distance * math.sqrt(self._count) / self.deviation
        return self._count >= LEAST_PAIRS and student_tail(t, self._freedom) <= level
