import pytest

from stepjudge.validator import admin
from tests.validator.scripted import crashed, host_fault, wrong


@pytest.fixture
def rivals(competition):
    """A margin of 4% over a threshold of 1%, with 6% of noise."""
    return competition.enter("holder", 50, 52), competition.enter("rival", 52, 53)


@pytest.mark.parametrize(
    ("verdicts", "ranking"),
    [
        ([40, 42, 41, 43], ["rival", "holder"]),
        ([40, 40.2, 45, 41], ["holder", "rival"]),
        ([40, crashed(), crashed(), 40], ["holder", "rival"]),
        ([crashed("insufficient_mfu"), 40, 40, 41], ["holder", "rival"]),
    ],
)
def test_the_crown_moves_only_after_an_interleaved_title_match(
    competition, rivals, verdicts, ranking
):
    competition.submit("later")
    assert competition.ranking() == ["holder", "rival"]
    assert competition.overview().challenger_id == rivals[1]
    assert competition.play(*verdicts) == ["holder", "rival", "rival", "holder"]
    seeds = [job.seed for job in competition.jobs[-4:]]
    assert seeds[0] == seeds[1] != seeds[2] == seeds[3]
    assert (competition.ranking(), competition.overview().challenger_id) == (ranking, None)
    assert [competition.view(identity).final_score for identity in rivals] == [50, 52]
    assert [run.title_rerun for run in competition.view(rivals[1]).runs] == [
        False,
        False,
        True,
        True,
    ]
    assert competition.play(10) == ["later"]


def test_a_clear_win_needs_no_title_match(competition):
    competition.enter("holder", 50, 52)
    competition.enter("rival", 60, 61)
    assert competition.ranking() == ["rival", "holder"] and competition.idle()


def test_a_wrong_result_in_a_title_match_rejects_even_the_holder(competition, rivals):
    competition.play(wrong())
    assert competition.view(rivals[0]).status == "failed_evaluation"
    assert competition.ranking() == ["rival"] and competition.idle()


def test_neither_side_loses_by_the_hosts_faults_or_a_restart(competition, rivals):
    competition.play(40)
    for _ in range(5):
        assert competition.play(host_fault()) == ["rival"] and competition.idle()
        competition.pass_time(480)
    competition.open()
    assert competition.play(45, 45, 40) == ["rival", "rival", "holder"]
    assert competition.ranking() == ["rival", "holder"]


def test_a_rejudged_challenger_plays_a_new_title_match(competition, rivals):
    competition.play(40, 30, 30, 40)
    competition.write(admin.rejudge, rivals[1])
    assert competition.play(52, 53, 40, 45, 45, 40)[2:] == ["holder", "rival", "rival", "holder"]
    assert competition.ranking() == ["rival", "holder"]
