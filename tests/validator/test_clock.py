"""The clock is set back two hours."""

import pytest

from stepjudge.api import statistics
from stepjudge.contract.errors import SubmissionError
from tests.validator.scripted import ScriptedHost, host_fault

BACK = -7200


def test_the_queue_goes_on_in_its_order_and_a_retry_is_not_put_off(competition, caplog):
    competition.enter("ada", host_fault())
    competition.submit("bob")
    assert competition.play(10) == ["bob"]
    competition.submit("cy")
    competition.submit("dee")
    competition.pass_time(BACK)
    assert competition.play(*[10] * 7) == ["bob", "cy", "cy", "dee", "dee", "ada", "ada"]
    assert caplog.text.count("Was it set back?") == 1
    competition.enter("eve", host_fault())
    assert competition.idle()


def test_a_title_match_goes_on(competition):
    competition.scripts_matches = True
    ada = competition.enter("ada", 10, 10, host_fault())
    assert competition.idle()
    competition.pass_time(BACK)
    competition.play(10)
    assert competition.overview().crown.submission_id == ada


def test_the_api_and_the_daemon_agree_on_the_season(competition):
    for season, number in ("second", 2), ("third", 3), ("first", 1):
        competition.pass_time(BACK)
        competition.open(season)
        identity = competition.enter("ada", 10, 10)
        assert competition.overview().season == competition.view(identity).spec_version == number


def test_a_miners_wait_is_neither_skipped_nor_made_hours_longer(competition):
    competition.open(min_blocks_between_commits=100)
    competition.enter("ada", 10, 10)
    competition.pass_time(BACK)
    for _ in range(2):
        assert competition.idle()
        with pytest.raises(SubmissionError) as caught:
            competition.submit("ada")
        seconds = caught.value.details["retry_after_seconds"]
        assert 0 < seconds <= 1200
        competition.pass_time(seconds)
        competition.enter("ada", 10, 10)


def test_a_host_that_is_out_is_checked_again_and_a_new_one_is_checked_at_all(competition):
    good, odd, new = (ScriptedHost(competition, name) for name in ("good", "odd", "new"))
    competition.open(fleet=[good, odd, new])
    odd.known = {"seconds": 200}
    competition.step(odd)
    assert [host.state for host in competition.hosts()] == ["idle", "out", "checking"]
    odd.known = {}
    competition.pass_time(BACK)
    competition.step(odd)
    competition.step(new)
    assert [host.state for host in competition.hosts()] == ["idle"] * 3 and new.checks


def test_a_dead_daemon_is_not_online(competition):
    competition.pass_time(BACK)
    with competition.store.reading() as session:
        assert not statistics.validator(session, competition.now()).online
