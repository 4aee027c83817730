import pytest

from stepjudge.validator import admin
from tests.validator.scripted import crashed, host_fault, wrong


@pytest.fixture
def rivals(contest):
    """A margin of 4% over a threshold of 1%, with 6% of noise."""
    return contest.enter("holder", 50, 52), contest.enter("rival", 52, 53)


@pytest.mark.parametrize(
    ("verdicts", "ranking"),
    [
        ([40, 42, 41, 43], ["rival", "holder"]),
        ([40, 40.2, 45, 41], ["holder", "rival"]),
        ([40, crashed(), crashed(), 40], ["holder", "rival"]),
        ([crashed("insufficient_mfu"), 40, 40, 41], ["holder", "rival"]),
    ],
)
def test_the_crown_moves_only_after_an_interleaved_rerun(contest, rivals, verdicts, ranking):
    contest.submit("later")
    assert contest.ranking() == ["holder", "rival"]
    assert contest.overview().challenger_id == rivals[1]
    assert contest.play(*verdicts) == ["holder", "rival", "rival", "holder"]
    seeds = [job.seed for job in contest.jobs[-4:]]
    assert seeds[0] == seeds[1] != seeds[2] == seeds[3]
    assert (contest.ranking(), contest.overview().challenger_id) == (ranking, None)
    assert [contest.view(identity).final_score for identity in rivals] == [50, 52]
    assert [run.title_rerun for run in contest.view(rivals[1]).runs] == [False, False, True, True]
    assert contest.play(10) == ["later"]


def test_a_clear_win_needs_no_rerun(contest):
    contest.enter("holder", 50, 52)
    contest.enter("rival", 60, 61)
    assert contest.ranking() == ["rival", "holder"] and contest.idle()


def test_a_wrong_result_in_a_rerun_rejects_even_the_holder(contest, rivals):
    contest.play(wrong())
    assert contest.view(rivals[0]).status == "failed_evaluation"
    assert contest.ranking() == ["rival"] and contest.idle()


def test_neither_side_loses_by_the_hosts_faults_or_a_restart(contest, rivals):
    contest.play(40)
    for _ in range(5):
        assert contest.play(host_fault()) == ["rival"] and contest.idle()
        contest.pass_time(480)
    contest.open()
    assert contest.play(45, 45, 40) == ["rival", "rival", "holder"]
    assert contest.ranking() == ["rival", "holder"]


def test_a_rejudged_challenger_plays_a_new_rerun(contest, rivals):
    contest.play(40, 30, 30, 40)
    contest.write(admin.rejudge, rivals[1])
    assert contest.play(52, 53, 40, 45, 45, 40)[2:] == ["holder", "rival", "rival", "holder"]
    assert contest.ranking() == ["rival", "holder"]
