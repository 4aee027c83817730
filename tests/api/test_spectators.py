"""Seasons, crowns and title matches, as the public sees them."""

from datetime import datetime

import pytest

from stepjudge.validator import admin
from tests.validator.scripted import crashed, host_fault, sqlite_only

ROUTES = ("/api/benchmark", "/api/crowns", "/api/seasons")


@pytest.fixture
def get(api):
    return lambda path, **query: api.get(path, params=query).raise_for_status().json()


def picked(rows, keys):
    return [[row[key] for key in keys.split()] for row in rows]


def test_each_season_keeps_its_benchmark_leaderboard_and_crowns(get, api, competition):
    ada, bob = competition.enter("ada", 40, 40), competition.enter("bob", 50, 50)
    competition.write(admin.disqualify, bob, "PRIVATE")
    competition.open("second", eval_steps=7)
    cy = competition.enter("cy", 10, 10)

    past = get("/api/crowns", season=1)
    assert picked(past, "submission_id miner_hotkey final_score began_by ended_by") == [
        [ada, "ada", 40, "first", "beaten"],
        [bob, "bob", 50, "match", "removed"],
        [ada, "ada", 40, "restored", None],
    ]
    assert [reign["until"] for reign in past] == [past[1]["since"], past[2]["since"], None]
    assert past[1]["gain"] == pytest.approx(0.25)
    assert get("/api/crowns", season=1, limit=1, offset=1) == [past[1]]
    assert picked(get("/api/crowns"), "submission_id season") == [[cy, 2]]
    assert picked(get("/leaderboard", season=1), "submission_id crowned") == [[ada, True]]
    assert picked(get("/leaderboard"), "submission_id") == [[cy]]
    assert [get("/api/benchmark", **which)["eval_steps"] for which in ({"season": 1}, {})] == [5, 7]
    seasons = get("/api/seasons")
    assert picked(seasons, "season current total_submissions hardware") == [
        [2, True, 1, "Xeon"],
        [1, False, 2, "Xeon"],
    ]
    assert [season["crown"]["submission_id"] for season in seasons] == [cy, ada]
    for route in ("/leaderboard", "/api/crowns", "/api/benchmark"):
        replies = [api.get(route, params={"season": season}) for season in (3, 0, "x", 2**64)]
        assert [reply.status_code for reply in replies] == [404, 400, 400, 400]


@sqlite_only
def test_before_the_first_season(get, api):
    assert get("/api/crowns") == get("/api/seasons") == []
    assert api.get("/api/benchmark").json()["error_code"] == "not_open"


@sqlite_only
def test_the_key_guards_them_and_the_benchmark_has_no_path(api, app, competition):
    competition.open(benchmark_dataset_name="/PRIVATE/corpus.txt", notes="PRIVATE")
    app.state.api_key = "sesame"
    for route in ROUTES:
        assert api.get(route).status_code == 401
        reply = api.get(route, headers={"X-API-Key": "sesame"})
        assert reply.status_code == 200 and "PRIVATE" not in reply.text


@sqlite_only
def test_crusades_further_fields(get, competition):
    assert get("/api/stats/threshold")["last_update_block"] == 0
    path = f"/api/submissions/{competition.enter('ada', 40, 40)}"
    threshold, view = get("/api/stats/threshold"), get(path)
    since = datetime.fromisoformat(threshold["updated_at"]).timestamp()
    assert 0 <= since - 12 * threshold["last_update_block"] < 12
    assert view["payment_verified"] is True
    assert "def inner_steps" in get(view["bucket_path"])["code_content"]
    assert {run["evaluator_hotkey"] for run in get(f"{path}/evaluations")} == {"host-1"}


def test_a_title_match_shows_as_it_goes(get, competition):
    def match(identity, keys="stage holder_id pairs_played audits_played gain"):
        view = get(f"/api/submissions/{identity}")
        return [*picked([view["title_match"]], keys)[0], view["crowned"]]

    competition.scripts_matches = True
    ada = competition.enter("ada", 40, 40)
    assert match(ada) == ["due", None, 0, 0, None, False]
    competition.play(40)
    assert match(ada) == ["won", None, 0, 1, None, True]

    bob, gain = competition.enter("bob", 60, 60), pytest.approx(0.5)
    assert match(bob) == ["due", ada, 0, 0, None, False]
    competition.play(40, 60, 60, host_fault())
    assert match(bob) == ["pairs", ada, 1, 0, gain, False]
    competition.pass_time(60)
    competition.play(40, 40, 60)
    assert match(bob) == ["audit", ada, 3, 0, gain, False]
    competition.play(60)
    assert match(bob) == ["won", ada, 3, 1, gain, True]
    assert match(ada, "stage") == ["won", False]
    runs = get(f"/api/submissions/{bob}/evaluations")
    assert [run["audit"] for run in runs] == [False] * 5 + [True]
    assert [run.audit for run in competition.view(bob).runs] == [False] * 5 + [True]

    slow = competition.enter("cy", 10, 10)
    assert get(f"/api/submissions/{slow}")["title_match"] is None
    dee = competition.enter("dee", 90, 90)
    competition.play(60, 90, 90, 60, 60, 90, crashed("work_missing"))
    assert match(dee, "stage pairs_played audits_played") == ["lost", 3, 1, False]
    eve = competition.enter("eve", 90, 90)
    competition.play(60, 90)
    competition.write(admin.disqualify, eve, "")
    assert match(eve, "stage pairs_played") == ["interrupted", 1, False]


def test_a_miner_lists_only_their_own(api, token, competition):
    first, _ = competition.enter("ada", 10, 10), competition.enter("bob", 10, 10)
    competition.open("second")
    second = competition.submit("ada")

    def own(**query):
        reply = api.get("/api/submissions", headers=token("ada"), params=query)
        return picked(reply.json(), "submission_id spec_version queue_position")

    assert own() == [[second, 2, 1], [first, 1, None]]
    assert own(limit=1, offset=1) == own()[1:]
    assert api.get("/api/submissions").status_code == 401
