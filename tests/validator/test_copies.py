"""Seeded simulations through the code that decides the crown."""

import math
import random

import pytest

from stepjudge.validator.pairs import Pair, challenger_wins, student_tail
from stepjudge.validator.scoring import decide
from stepjudge.validator.threshold import earns_challenge
from tests.support import hparams
from tests.validator.scripted import scored

RULES, VERDICT = hparams(), scored(1)
THRESHOLD = RULES.adaptive_threshold.base_threshold
DRIFT = 0.01


class Host:
    """Its speed drifts between submissions, and a little between the pairs of a match."""

    def __init__(self, noise, seed):
        self.noise, self.random = noise, random.Random(seed)

    def run(self, speed):
        return speed * self.random.lognormvariate(0, self.noise)

    def score(self, speed):
        speed *= self.random.lognormvariate(0, DRIFT)
        return decide([VERDICT.model_copy(update={"mfu": self.run(speed)}) for _ in "12"], RULES)

    def challenge(self, holder, gain, defend=lambda mfu: mfu, attack=lambda mfu: mfu):
        """Whether it takes the crown, and after how many pairs."""
        challenger, pairs, speed = self.score(50 * (1 + gain)), [], 50
        wins = None if earns_challenge(challenger.score, holder.score, THRESHOLD, RULES) else False
        while wins is None:
            speed *= self.random.lognormvariate(0, DRIFT / 3)
            pairs.append(Pair(attack(self.run(speed * (1 + gain))), defend(self.run(speed))))
            spreads = [holder.spread, challenger.spread]
            wins = challenger_wins(pairs, THRESHOLD, spreads, RULES.title_match.max_pairs)
        return wins, len(pairs)

    def challenges(self, count, gain, **tricks):
        return [self.challenge(self.score(50), gain, **tricks) for _ in range(count)]


@pytest.mark.parametrize("noise", [0.003, 0.01, 0.02])
def test_twenty_copies_seldom_take_the_crown(noise):
    host = Host(noise, 1)
    holders = [host.score(50) for _ in range(1000)]
    taken = sum(any(host.challenge(holder, 0)[0] for _ in range(20)) for holder in holders)
    assert taken <= 20


def test_a_true_gain_of_3_percent_wins():
    assert sum(wins for wins, _ in Host(0.01, 2).challenges(1000, 0.03)) >= 950


@pytest.mark.parametrize(("noise", "least"), [(0.003, 1000), (0.01, 1000), (0.02, 995)])
def test_a_true_gain_of_30_percent_needs_three_pairs(noise, least):
    results = Host(noise, 3).challenges(1000, 0.3)
    assert all(wins for wins, _ in results) and results.count((True, 3)) >= least


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_a_holder_cannot_hide_behind_noise_of_its_own_making(share):
    host = Host(0.01, 4)
    results = host.challenges(
        300, 0.05, defend=lambda mfu: mfu / (1 + (host.random.random() < share))
    )
    assert sum(wins for wins, _ in results) >= 285


def test_a_copy_gains_nothing_by_crashing_in_its_slow_runs():
    results = Host(0.02, 5).challenges(2000, 0, attack=lambda mfu: mfu * (mfu > 50))
    assert sum(wins for wins, _ in results) <= 2


def test_a_holder_that_can_no_longer_run_loses():
    pairs = [Pair(50, 0)] * 14
    assert [challenger_wins(pairs[:n], THRESHOLD, [], 20) for n in (13, 14)] == [None, True]


@pytest.mark.parametrize(
    ("t", "freedom", "tail"),
    [(1, 1, 0.25), (4.303, 2, 0.025), (5.893, 5, 0.001), (-1.372, 10, 0.9), (3.552, 20, 0.001)],
)
def test_students_distribution_is_that_of_the_tables(t, freedom, tail):
    assert math.isclose(student_tail(t, freedom), tail, rel_tol=2e-3)
