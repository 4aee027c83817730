"""Reigns as records, and the threshold. Title matches play themselves here."""

from datetime import UTC, datetime, timedelta

import pytest

from stepjudge.contract.errors import ConfigError
from stepjudge.store.models import Reign, TitleMatch
from stepjudge.validator import admin
from stepjudge.validator.threshold import threshold_at
from tests.support import hparams
from tests.validator.scripted import host_fault, scored, sqlite_only

START = datetime(2030, 1, 1, tzinfo=UTC)


def reigns(competition):
    return [(r.holder.miner.name, r.began_by, r.ended_by) for r in competition.rows(Reign)]


@pytest.mark.parametrize(
    ("seconds", "threshold"),
    [(-5, 0.2), (0, 0.2), (600, 0.195189), (1200, 0.1905), (2400, 0.181475), (10**9, 0.01)],
)
def test_the_threshold_decays_to_the_base(seconds, threshold):
    """An interval is 100 blocks of 12 s."""
    reign, time = Reign(since=START, threshold=0.2), START + timedelta(seconds=seconds)
    assert threshold_at(reign, time, hparams()) == pytest.approx(threshold, abs=1e-6)


def test_one_large_gain_raises_the_threshold_no_higher_than_its_limit(competition):
    competition.open(adaptive_threshold={"max_threshold": 0.25})
    competition.enter("ada", 10, 10)
    competition.enter("bob", 40, 40)
    assert competition.overview().mfu_to_beat == pytest.approx(50, abs=0.1)
    with pytest.raises(ConfigError, match="max_threshold is below base_threshold"):
        hparams(adaptive_threshold={"max_threshold": 0.001})


@sqlite_only
@pytest.mark.parametrize(
    ("score", "matches", "holder"),
    [(48.9, 1, "ada"), (49.1, 2, "ada"), (50.4, 2, "ada"), (50.6, 2, "bob")],
)
def test_a_score_near_the_bar_earns_a_match_which_must_be_won_by_the_threshold(
    competition, score, matches, holder
):
    competition.enter("ada", 50, 50)
    competition.enter("bob", score, score)  # 50 × 1.01 × 0.97 = 48.985
    assert (len(competition.rows(TitleMatch)), competition.ranking()[0]) == (matches, holder)


@sqlite_only
@pytest.mark.parametrize(("seconds", "holder"), [(1200, "bob"), (2400, "cy")])
def test_a_challenger_meets_the_threshold_of_the_time_when_it_was_received(
    competition, seconds, holder
):
    competition.enter("ada", 50, 50)
    competition.enter("bob", 60, 60)
    competition.pass_time(seconds)  # 60 × 1.1905 = 71.43, and 60 × 1.181475 = 70.89
    competition.submit("cy")
    competition.pass_time(10**6)
    competition.play(71.2, 71.2)
    assert competition.ranking()[0] == holder


def test_a_place_in_the_queue_decides_no_crown(competition):
    competition.enter("ada", host_fault())
    competition.enter("bob", 50.2, 50.2)
    assert competition.overview().crown is None
    competition.pass_time(30)
    competition.play(50, 50)
    assert reigns(competition) == [("ada", "first", None)]


@pytest.mark.parametrize("base", [0.001, 0.5])
def test_a_new_base_threshold_rewrites_no_past_crown(competition, base):
    for name, score in ("ada", 50), ("bob", 55), ("cy", 55.3):
        competition.enter(name, score, score)
    competition.open(adaptive_threshold={"base_threshold": base})
    assert competition.idle()
    assert reigns(competition) == [("ada", "first", "beaten"), ("bob", "match", None)]
    assert competition.overview().adaptive_threshold >= base


def test_an_old_challenge_does_not_take_rank_1_from_todays_holder(competition):
    competition.enter("ada", 50, 50)
    old = competition.enter("bob", scored(52, flags=["Odd."]), 53)
    competition.enter("cy", 70, 70)
    competition.scripts_matches = True
    competition.write(admin.release, old)
    assert competition.ranking() == ["cy", "bob", "ada"] and competition.idle()


def test_a_disqualified_holders_reign_stays_on_record(competition):
    competition.enter("ada", 50, 50)
    cheat = competition.enter("cheat", 80, 80)
    competition.enter("bob", 55, 55)
    competition.write(admin.disqualify, cheat, "")
    assert competition.overview().crown.miner_hotkey == "ada"
    assert competition.idle()
    competition.pass_time(10**6)
    competition.enter("cy", 90, 90)
    competition.write(admin.disqualify, cheat, None)
    assert competition.idle() and reigns(competition) == [
        ("ada", "first", "beaten"),
        ("cheat", "match", "removed"),
        ("ada", "restored", "beaten"),
        ("bob", "match", "beaten"),
        ("cy", "match", None),
    ]
    rows = competition.rows(Reign)
    assert [reign.until for reign in rows] == [*(reign.since for reign in rows[1:]), None]


def test_a_released_file_must_beat_the_holder_of_its_own_time(competition):
    competition.enter("ada", 50, 50)
    lucky = competition.enter("copier", scored(51.5, flags=["Odd."]), 51.5)
    competition.enter("bob", 51.7, 51.7)
    competition.scripts_matches = True
    competition.write(admin.release, lucky)
    assert competition.play(50, 49.9, 49.9, 50) == ["ada", "copier", "copier", "ada"]
    assert competition.idle()
    assert reigns(competition) == [("ada", "first", "beaten"), ("bob", "match", None)]


def test_a_released_original_that_beats_that_holder_displaces_its_copy(competition):
    competition.enter("ada", 50, 50)
    original = competition.enter("bob", scored(60, flags=["Odd."]), 60)
    competition.enter("copier", 60.2, 60.2)
    competition.write(admin.release, original)
    assert competition.idle()
    assert reigns(competition)[1:] == [("copier", "match", "returned"), ("bob", "match", None)]


def test_a_former_holder_wins_the_crown_back_if_a_rejudging_shows_it_to_be_faster(competition):
    competition.enter("ada", 50, 50)
    bob = competition.enter("bob", 60, 60)
    competition.write(admin.rejudge, bob)
    competition.play(45, 45)
    assert reigns(competition)[1:] == [("bob", "match", "beaten"), ("ada", "match", None)]


@sqlite_only
def test_a_lower_score_alone_does_not_cost_the_holder_its_crown(competition):
    competition.enter("ada", 50, 50)
    bob = competition.enter("bob", 52, 52)
    competition.scripts_matches = True
    competition.write(admin.rejudge, bob)
    assert competition.play(50, 50, 52, 50, 50, 52)[2:] == ["bob", "ada", "ada", "bob"]
    assert competition.idle() and reigns(competition)[1:] == [("bob", "match", None)]


@sqlite_only
@pytest.mark.parametrize(("seconds", "holder"), [(0, "bob"), (10**6, "cy")])
def test_a_reign_that_begins_late_does_not_face_old_files_with_a_new_threshold(
    competition, seconds, holder
):
    competition.enter("ada", 50, 50)
    cheat = competition.enter("cheat", 90, 90)
    competition.pass_time(10**6)
    competition.enter("bob", 60, 60)
    competition.pass_time(seconds)
    competition.enter("cy", 63, 63)
    competition.write(admin.disqualify, cheat, "")
    assert competition.idle() and competition.ranking()[0] == holder
