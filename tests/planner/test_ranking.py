import math
import random

import pytest

from stepjudge.planner.ranking import rank_files


def leaders(gain, noise, rounds, trials):
    draw = random.Random(0)
    for _ in range(trials):
        mfus = {
            file: [mean * math.exp(draw.gauss(0, noise)) for _ in range(rounds)]
            for file, mean in (("a", 40), ("b", 40 * gain))
        }
        yield rank_files("pcie", mfus, "cpu").leader


@pytest.mark.parametrize(("noise", "rounds"), [(0.01, 3), (0.04, 5), (0.2, 10), (0.1, 1), (0.1, 2)])
def test_identical_files_have_a_leader_in_at_most_1_of_20_comparisons(noise, rounds):
    assert sum(map(bool, leaders(1, noise, rounds, trials=400))) <= 400 / 20


def test_repeats_show_a_gain_that_one_round_can_not():
    assert set(leaders(1.1, 0.02, 1, trials=20)) == {None}
    assert set(leaders(1.1, 0.02, 8, trials=20)) == {"b"}


def test_the_interval_is_students():
    leads = (-0.1, -0.2, -0.3)  # The table's t for 99% and 2 degrees of freedom is 9.925.
    ranking = rank_files("pcie", {"a": [1, 1, 1], "b": [math.exp(x) for x in leads]}, "cpu")
    margin = 9.925 * 0.1 / math.sqrt(3)
    assert ranking.files[1].ratio == pytest.approx(math.exp(-0.2))
    expected = math.exp(-0.2 - margin), math.exp(-0.2 + margin)
    assert ranking.files[1].interval == pytest.approx(expected, rel=1e-3)
    assert ranking.leader is None


def test_one_round_names_a_leader_only_if_it_is_far_ahead_of_every_other():
    assert rank_files("pcie", {"a": [10], "b": [40]}, "cpu").leader == "b"
    assert rank_files("pcie", {"a": [10], "b": [40], "c": [36]}, "cpu").leader is None
    assert rank_files("pcie", {"b": [40], "c": [36]}, "cuda").leader == "b"
    assert rank_files("pcie", {"b": [40]}, "cpu").leader is None
    assert rank_files("pcie", {}, "cpu").files == []
