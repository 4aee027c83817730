"""The crown's formula, against arithmetic done by hand. An interval is 100 blocks of 12 s."""

from datetime import UTC, datetime, timedelta

import pytest

from stepjudge.validator.crown import Contender, Pairing, decide_crown
from tests.support import hparams

RULES = hparams()
START = datetime(2030, 1, 1, tzinfo=UTC)


def entry(number, score, seconds=0, spread=0.0, host=1):
    return Contender(number, 1, score, spread, START + timedelta(seconds=seconds), host)


def holders(*history, reruns=None):
    return [reign.number for reign in decide_crown(history, reruns or {}, RULES).reigns]


def test_the_first_score_takes_an_empty_throne():
    assert decide_crown([], {}, RULES).reign is None
    reign = decide_crown([entry(1, 0.5, spread=None)], {}, RULES).reign
    assert (reign.number, reign.gain, reign.threshold) == (1, 0, 0.01)


@pytest.mark.parametrize(("score", "reigns"), [(49, [1]), (50.5, [1]), (50.51, [1, 2])])
def test_a_challenger_must_be_above_the_threshold(score, reigns):
    assert holders(entry(1, 50), entry(2, score)) == reigns


@pytest.mark.parametrize(
    ("seconds", "threshold"),
    [(-5, 0.2), (0, 0.2), (600, 0.195189), (1200, 0.1905), (2400, 0.181475), (10**9, 0.01)],
)
def test_the_threshold_rises_to_the_gain_and_decays_to_the_base(seconds, threshold):
    reign = decide_crown([entry(1, 50), entry(2, 60)], {}, RULES).reign
    time = START + timedelta(seconds=seconds)
    assert reign.threshold_at(time, RULES) == pytest.approx(threshold, abs=1e-6)


def test_a_challenger_meets_the_threshold_of_the_time_when_it_was_received():
    earlier = entry(1, 50), entry(2, 60)
    assert holders(*earlier, entry(3, 71, 1200)) == [1, 2]  # 60 × 1.1905 = 71.43
    assert holders(*earlier, entry(3, 71, 2400)) == [1, 2, 3]  # 60 × 1.181475 = 70.89


def test_small_gains_are_measured_from_the_holder_and_not_from_each_other():
    assert holders(entry(1, 50), entry(2, 50.3), entry(3, 50.6)) == [1, 3]


@pytest.mark.parametrize(
    ("score", "spread", "contested"),
    [(52, 0.01, True), (52.1, 0.01, False), (500, None, True)],  # 50 × 1.01 × 1.03 = 52.015
)
def test_a_margin_within_the_noise_of_both_needs_a_title_match(score, spread, contested):
    crown = decide_crown([entry(1, 50, spread=0.02), entry(2, score, spread=spread)], {}, RULES)
    assert (crown.reign.number, crown.pending_match) == (
        (1, Pairing(2, 1, 1, 1)) if contested else (2, None)
    )


@pytest.mark.parametrize(
    ("rerun", "reigns"), [((40.5, 40), [1, 2]), ((40.3, 40), [1]), ((0, 0), [1])]
)
def test_the_title_match_must_be_won_by_the_threshold_too(rerun, reigns):
    history = entry(1, 50, spread=0.1), entry(2, 52)
    assert holders(*history, reruns={Pairing(2, 1, 1, 1): rerun}) == reigns
