"""A start with the wrong benchmark can be undone, and code has one author in all seasons."""

import pytest

from stepjudge.api import statistics
from stepjudge.contract.errors import SubmissionError
from stepjudge.store.models import Event, Reign, Submission
from stepjudge.validator import admin, stops
from stepjudge.validator.seasons import UNDO_DAYS
from tests.validator.scripted import code, wrong


def results(competition, *identities):
    views = map(competition.view, identities)
    return [(view.spec_version, view.status, view.final_score) for view in views]


def test_going_back_brings_the_moved_files_back_in_their_order_of_receipt(competition, caplog):
    competition.enter("holder", 30, 30)
    files = [competition.submit(name) for name in ("ada", "ada", "bob", "cy")]
    competition.open("mistyped")
    assert "Files that have moved to it: 4" in caplog.text
    assert competition.play(90, 90, wrong(), 95) == ["ada", "ada", "bob", "cy"]
    assert competition.overview().crown.submission_id == files[0]
    files.append(competition.submit("dee"))

    competition.open("first")
    assert results(competition, *files) == [(1, "pending", None)] * 5
    assert [competition.view(each).queue_position for each in files] == [1, 2, 3, 4, 5]
    assert competition.view(files[2]).error_code is None and competition.ranking() == ["holder"]
    assert [reign.until is None for reign in competition.rows(Reign)] == [True, False]
    competition.play(40, 40, 10, 10, 40, 40, 20, 20, 15, 15)
    assert results(competition, *files) == [(1, "finished", mfu) for mfu in (40, 10, 40, 20, 15)]
    overview = competition.overview()
    assert (overview.crown.submission_id, overview.total_submissions) == (files[0], 6)
    with competition.store.reading() as session:
        assert [row.submission_id for row in statistics.recent(session, 5, 0)] == files[::-1]


def test_the_same_mistake_again_costs_no_result_and_gives_no_second_chance(competition):
    files = [competition.submit(name) for name in ("ada", "bob")]
    competition.open("mistyped")
    competition.play(90, 90, 90, 90)
    competition.open("first")
    competition.play(40, 40, wrong())
    for season in ("mistyped", "another mistake", "first"):
        competition.open(season)
    assert results(competition, *files) == [(1, "finished", 40), (1, "failed_evaluation", None)]
    assert competition.overview().crown.submission_id == files[0] and competition.idle()


def test_a_file_comes_back_through_several_mistakes_unless_it_was_cancelled(competition):
    kept, dropped = competition.submit("ada"), competition.submit("bob")
    competition.open("mistyped")
    with competition.store.writing() as session:
        file = admin.find_submission(session, dropped)
        stops.cancel(session, file, file.miner_uid, competition.now())
    competition.open("mistyped again")
    competition.play(90, 90)
    competition.open("first")
    assert results(competition, kept, dropped) == [(1, "pending", None), (2, "error", None)]


def test_a_stray_start_of_an_old_season_leaves_settled_files_alone(competition):
    ada = competition.submit("ada")
    competition.open("second")
    competition.play(40, 40)
    competition.pass_time(UNDO_DAYS * 86_400)
    competition.open("first")
    assert results(competition, ada) == [(2, "finished", 40)]
    assert [reign.until for reign in competition.rows(Reign)] == [None]


def test_a_crown_is_not_handed_back_to_a_file_that_has_left_the_season(competition):
    competition.submit("ada")
    competition.open("mistyped")
    competition.play(40, 40)
    bob = competition.enter("bob", 80, 80)
    competition.open("first")
    competition.play(50, 50)
    competition.write(admin.disqualify, bob, "")
    assert [reign.season for reign in competition.rows(Reign) if reign.until is None] == [1]


def test_a_rejudging_that_a_change_of_season_ends_is_told_of(competition, caplog):
    ada = competition.enter("ada", 40, 40)
    competition.write(admin.rejudge, ada)
    competition.open("mistyped")
    assert "Rejudgings that end unfinished, with their old scores: 1." in caplog.text
    competition.open("first")
    assert results(competition, ada) == [(1, "finished", 40)] and competition.idle()
    ended = [event.subject for event in competition.rows(Event) if event.kind == "rejudging_ended"]
    assert ended == [ada]


def test_code_belongs_to_whoever_sent_it_first_in_any_season(competition):
    competition.submit("ada", code("mine"))
    competition.play(40, 40)
    competition.open("second")
    for copy in (code("mine"), f"# A rival's.\n{code('mine')}"):
        with pytest.raises(SubmissionError, match="another miner") as caught:
            competition.submit("rival", copy)
        assert (caught.value.code, caught.value.details["submission_id"]) == ("duplicate", None)
    again = competition.submit("ada", code("mine"))
    with pytest.raises(SubmissionError, match=again):
        competition.submit("ada", code("mine"))


def test_an_authors_two_entries_can_meet_in_one_season(competition):
    competition.submit("ada", code("mine"))
    competition.play(40, 40)
    competition.open("mistyped")
    competition.submit("ada", code("mine"))
    competition.open("first")
    assert [bool(row.tree_hash) for row in competition.rows(Submission)] == [True, False]
