"""How the crown moves, on both databases. Every run of a title match is scripted here."""

import pytest

from stepjudge.store.models import Reign
from stepjudge.validator import admin
from tests.validator.scripted import crashed, host_fault, scored, sqlite_only, wrong

THREE_PAIRS = ["holder", "rival", "rival", "holder", "holder", "rival"]
CLEAR_WIN = [40, 52, 52.1, 40.1, 39.9, 52]
MISSING = crashed("work_missing", "Row 5 of step 11 is missing.")


@pytest.fixture
def rivals(competition):
    holder = competition.enter("holder", 50, 50.2)
    competition.scripts_matches = True
    return holder, competition.enter("rival", 65, 65.3)


def crowned(competition):
    crown = competition.overview().crown
    return crown and crown.miner_hotkey


def test_the_crown_moves_only_after_pairs_on_fresh_seeds_and_an_audit(competition, rivals):
    competition.submit("later")
    assert competition.overview().challenger_id == rivals[1]
    assert competition.play(*CLEAR_WIN) == THREE_PAIRS
    assert competition.ranking() == ["holder", "rival"]
    assert competition.play(52) == ["rival"]

    assert [job.mode for job in competition.jobs[4:]] == ["score"] * 6 + ["audit"]
    own, seeds = (
        [job.seed for job in jobs] for jobs in (competition.jobs[:4], competition.jobs[4:])
    )
    assert seeds[:6:2] == seeds[1:6:2] and len(set(seeds) - set(own)) == 4
    overview = competition.overview()
    assert (competition.ranking(), overview.challenger_id) == (["rival", "holder"], None)
    assert overview.adaptive_threshold == pytest.approx(0.3, abs=0.005)
    assert [competition.view(identity).final_score for identity in rivals] == [50, 65]
    assert [run.title_rerun for run in competition.view(rivals[1]).runs] == [False] * 2 + [True] * 4
    assert competition.play(10) == ["later"] and competition.jobs[-1].seed not in seeds


@sqlite_only
@pytest.mark.parametrize(
    "verdicts",
    [
        [40, 39.9, 39.9, 40],
        [40, 40.01, 40.02, 40, 40, 40.01],
        [40, crashed(), crashed(), 40],
        [crashed(), crashed(), crashed("insufficient_mfu"), 40],
        [40, crashed("timeout")],
        [*CLEAR_WIN, crashed(), crashed(), crashed()],
        [*CLEAR_WIN, crashed("timeout")],
        [*CLEAR_WIN, 40.1, 39.9, 40.2],
        [*CLEAR_WIN, 40.1, crashed("timeout")],
    ],
)
def test_a_higher_score_alone_takes_no_crown(competition, rivals, verdicts):
    competition.play(*verdicts)
    assert competition.idle() and competition.overview().challenger_id is None
    assert competition.ranking() == ["holder", "rival"]
    assert competition.view(rivals[1]).final_score == 65


def test_a_faster_file_that_fails_the_audit_is_rejected(competition, rivals):
    competition.play(*CLEAR_WIN, MISSING)
    view = competition.view(rivals[1])
    assert (view.status, view.error_code) == ("failed_evaluation", "work_missing")
    assert competition.ranking() == ["holder"] and competition.idle()


@sqlite_only
@pytest.mark.parametrize(
    ("audits", "holder"),
    [([51, 52], "rival"), ([51, crashed(), 51], "rival"), ([51, 51, MISSING], "holder")],
)
def test_an_audited_run_that_was_slower_than_usual_is_not_the_last(
    competition, rivals, audits, holder
):
    competition.play(*CLEAR_WIN, *audits)
    assert competition.idle() and crowned(competition) == holder


def test_a_file_with_no_holder_to_beat_is_audited_too(competition):
    competition.scripts_matches = True
    competition.enter("cheat", 50, 50)
    assert (competition.ranking(), crowned(competition)) == (["cheat"], None)
    competition.play(MISSING)
    competition.enter("ada", 40, 40, 40)
    assert (competition.ranking(), crowned(competition)) == (["ada"], "ada")
    assert [job.mode for job in competition.jobs] == ["score", "score", "audit"] * 2


def test_a_wrong_result_in_a_title_match_rejects_even_the_holder(competition, rivals):
    competition.play(wrong())
    assert competition.view(rivals[0]).status == "failed_evaluation"
    assert crowned(competition) is None
    assert competition.play(65) == ["rival"] and crowned(competition) == "rival"


def test_neither_side_loses_by_the_hosts_faults_or_a_restart(competition, rivals):
    for verdicts in (CLEAR_WIN[:1], CLEAR_WIN[1:]):
        competition.play(*verdicts)
        for _ in range(5):
            assert competition.play(host_fault()) == ["rival"] and competition.idle()
            competition.pass_time(480)
        competition.open()
    competition.play(52)
    assert crowned(competition) == "rival"


def test_a_rejudged_challenger_plays_a_new_title_match(competition, rivals):
    competition.play(40, 30, 30, 40)
    competition.write(admin.rejudge, rivals[1])
    assert competition.play(65, 65, *CLEAR_WIN, 52)[2:8] == THREE_PAIRS
    assert crowned(competition) == "rival"


def test_a_released_holder_is_not_held_again_for_the_same_reason(competition):
    def flagged(megabytes):
        return scored(40, flags=[f"{megabytes:,} MB went over NVLink."])

    holder = competition.enter("holder", flagged(900), flagged(1100))
    competition.write(admin.release, holder)
    assert competition.idle() and crowned(competition) == "holder"
    competition.scripts_matches = True
    competition.enter("rival", 41, 41)
    competition.play(flagged(950), 39, 39, flagged(2000))
    assert crowned(competition) == "holder" and not competition.view(holder).held
    assert len(competition.rows(Reign)) == 1


def test_a_holder_that_keeps_timing_out_forfeits(competition, rivals):
    late = crashed("timeout")
    competition.play(late, 52, 52, late, late, 52, 52)
    assert competition.jobs[-1].mode == "audit" and crowned(competition) == "rival"


@sqlite_only
def test_a_holder_that_keeps_crashing_loses_even_a_short_match(competition, rivals):
    competition.open(title_match={"max_pairs": 4})
    competition.play(*[crashed(), 52, 52, crashed()] * 2)
    assert competition.play(52) == ["rival"] and crowned(competition) == "rival"


def test_a_title_match_that_crashes_the_daemon_cannot_block_the_queue(competition, rivals):
    def crash():
        raise ValueError

    later = competition.submit("later")
    for _ in range(2):
        competition.script(crash)
        with pytest.raises(ValueError):
            competition.daemon.run()
        competition.open()
        assert competition.play(10) == ["later"]
    assert competition.view(later).status == "finished"
    assert competition.play(*CLEAR_WIN, 52)[:6] == THREE_PAIRS and crowned(competition) == "rival"
