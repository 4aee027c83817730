"""The routes that Crusades' dashboards read."""

import math
from datetime import datetime, timedelta

import pytest

from stepjudge.contract.source import Source
from stepjudge.store.models import Draw
from tests.validator.scripted import code, crashed, host_fault, scored, sqlite_only, wrong

FIELDS = {
    "/health": "status",
    "/leaderboard": "rank submission_id miner_hotkey miner_uid final_score num_evaluations "
    "created_at",
    "/api/stats/overview": "submissions_24h current_top_score mfu_to_beat adaptive_threshold "
    "score_improvement_24h total_submissions active_miners",
    "/api/stats/validator": "status evaluations_completed_1h current_evaluation uptime "
    "queued_count running_count finished_count failed_count success_rate",
    "/api/stats/recent": "submission_id miner_hotkey miner_uid status final_score created_at error",
    "/api/stats/history": "submission_id mfu timestamp",
    "/api/stats/queue": "queued_count pending_count running_count finished_count failed_count "
    "avg_wait_time_seconds avg_score",
    "/api/stats/threshold": "current_threshold decayed_threshold last_improvement updated_at "
    "last_update_block",
    "/api/submissions/{submission_id}": "submission_id miner_hotkey miner_uid code_hash "
    "spec_version status created_at updated_at final_score error_message bucket_path "
    "payment_verified",
    "/api/submissions/{submission_id}/evaluations": "evaluation_id submission_id mfu "
    "tokens_per_second total_tokens wall_time_seconds success error created_at evaluator_hotkey",
    "/api/submissions/{submission_id}/code": "code code_hash code_content",
}


@pytest.fixture
def get(api):
    return lambda path, **query: api.get(path, params=query).raise_for_status().json()


@pytest.fixture
def ids(competition):
    """Ada led two days ago. Today Bob passed her, Cy and Dee didn't pass him, and Fay waits."""
    competition.pass_time(-2 * 86400)
    ids = {"ada": competition.enter("ada", 50, 50)}
    competition.pass_time(2 * 86400)
    runs = {"bob": (60, 61), "cy": (65, 65), "dee": (25, crashed()), "eve": (wrong(),)}
    ids |= {name: competition.enter(name, *verdicts) for name, verdicts in runs.items()}
    return ids | {"fay": competition.submit("fay")}


def column(rows, key):
    return [row[key] for row in rows]


def pick(row, keys):
    return [row[key] for key in keys.split()]


def test_every_route_has_crusades_fields_and_is_documented(get, api, ids):
    for route, fields in FIELDS.items():
        answer = get(route.format(submission_id=ids["bob"]))
        assert set(fields.split()) <= set(answer[0] if isinstance(answer, list) else answer), route
    assert set(FIELDS) <= set(get("/openapi.json")["paths"])
    assert api.get("/docs").status_code == 200
    assert get("/health") == {"status": "healthy"}


def test_the_figures_are_those_of_the_history(get, competition, ids):
    board = get("/leaderboard")
    assert [
        pick(row, "rank miner_hotkey miner_uid final_score num_evaluations") for row in board
    ] == [
        [1, "bob", 2, 60, 2],
        [2, "cy", 3, 65, 2],
        [3, "ada", 1, 50, 2],
        [4, "dee", 4, 0, 1],
    ]
    assert datetime.fromisoformat(board[0]["created_at"]).utcoffset() == timedelta(0)
    assert column(get("/api/stats/history"), "mfu") == [50, 60, 65, 65]
    recent = get("/api/stats/recent")
    assert column(recent, "submission_id") == list(ids.values())[::-1]
    assert column(recent, "status")[:3] == ["pending", "failed_evaluation", "finished"]
    assert column(recent, "error")[:2] == [None, "weight_mismatch: The weights never moved."]
    counts = "queued_count running_count finished_count failed_count"
    assert pick(get("/api/stats/queue"), f"{counts} pending_count avg_score") == [
        1,
        0,
        4,
        1,
        1,
        43.75,
    ]
    validator = get("/api/stats/validator")
    assert pick(validator, f"{counts} evaluations_completed_1h") == [1, 0, 4, 1, 14]
    assert pick(validator, "status current_evaluation success_rate") == ["idle", None, "80.0%"]

    competition.pass_time(12_000)
    decayed = 0.01 + 0.19 * 0.95**10
    overview = get("/api/stats/overview")
    assert pick(overview, "total_submissions submissions_24h active_miners") == [6, 5, 5]
    assert pick(
        overview, "current_top_score score_improvement_24h adaptive_threshold mfu_to_beat"
    ) == pytest.approx([60, 20, decayed, 60 * (1 + decayed)], rel=0.01)
    assert pick(
        get("/api/stats/threshold"), "current_threshold decayed_threshold last_improvement"
    ) == pytest.approx([0.2, decayed, 0.2], rel=0.01)
    runs = get(f"/api/submissions/{ids['dee']}/evaluations")
    figures = "success mfu tokens_per_second total_tokens wall_time_seconds"
    assert [pick(run, figures) for run in runs] == [
        [True, 25, 2500, 640, 2.5],
        [False, 0, 0, 0, 2.5],
    ]


def test_a_run_shows_while_it_lasts_and_a_silent_daemon_shows_as_offline(get, competition):
    ada, bob, seen = competition.submit("ada"), competition.submit("bob"), []
    competition.pass_time(1000)
    competition.open()

    def look():
        seen.extend(get(f"/api/{path}") for path in ("stats/validator", f"submissions/{bob}"))
        return 10

    competition.play(look)
    validator, waiting = seen
    assert pick(validator, "status online running_count queued_count") == ["running", True, 1, 1]
    assert pick(validator["current_evaluation"], "submission_id miner_uid phase") == [
        ada,
        1,
        "steps",
    ]
    assert waiting["queue_position"] == 1
    assert get("/api/stats/queue")["avg_wait_time_seconds"] >= 1000
    competition.pass_time(60)
    assert pick(get("/api/stats/validator"), "online uptime") == [False, "0h 0m"]


def test_before_the_first_season_every_list_is_empty(get):
    answers = {route: get(route) for route in FIELDS if "{" not in route}
    assert [answer for answer in answers.values() if isinstance(answer, list)] == [[], [], []]
    assert pick(answers["/api/stats/overview"], "crown season total_submissions") == [None, None, 0]


def test_pages_add_up_to_the_whole(get, ids):
    runs = f"/api/submissions/{ids['bob']}/evaluations"
    for route in ("/leaderboard", "/api/stats/recent", "/api/stats/history", runs):
        for size in (1, 3):
            pages = [get(route, limit=size, offset=offset) for offset in range(0, 7, size)]
            pages = pages[::-1] if route.endswith("history") else pages
            assert max(map(len, pages)) <= size
            assert [row for page in pages for row in page] == get(route)


@sqlite_only
def test_a_bad_request_is_refused_with_a_code(api):
    for query in ("limit=0", "limit=1001", "limit=x", "offset=-1", f"offset={2**64}"):
        reply = api.get(f"/leaderboard?{query}")
        assert (reply.status_code, reply.json()["error_code"]) == (400, "invalid_request")
    for identity in ("abc123", "%00", "a%2Fb", "x" * 5000):
        reply = api.get(f"/api/submissions/{identity}")
        assert (reply.status_code, reply.json()["error_code"]) == (404, "not_found")
    reply = api.delete("/leaderboard")
    assert (reply.status_code, reply.json()["error_code"]) == (405, "invalid_request")
    methods = ("GET", "HEAD", "POST", "PUT", "PATCH")  # Newer releases of FastAPI serve HEAD too.
    served = [name for name in methods if api.request(name, "/leaderboard").status_code != 405]
    assert reply.headers["Allow"].split(", ") == served and served in (["GET"], ["GET", "HEAD"])


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_check_without_a_finite_value_is_null(get, api, token, competition, value):
    path = f"/api/submissions/{competition.enter('ada', wrong(value))}"
    assert pick(get(f"{path}/evaluations")[0]["checks"][0], "value passed") == [None, False]
    assert api.get(f"{path}/diagnosis", headers=token("ada")).status_code == 200


def test_only_the_miner_sees_logs_exceptions_and_seeds(api, token, competition):
    private = {"output": "PRIVATE output", "traceback": "PRIVATE traceback"}
    ids = [
        competition.enter("ada", *[crashed(message="PRIVATE exception", **private)] * 2),
        competition.enter(
            "ada", scored(10, flags=["PRIVATE flag"], notices=["PRIVATE"], **private), 10
        ),
        competition.enter("ada", 10, 10),
        competition.submit("ada", code("PRIVATE code")),
    ]
    for _ in range(4):
        competition.play(host_fault("PRIVATE path"))
        competition.pass_time(480)
    ids.append(competition.submit("ada", code("PRIVATE waiting code")))
    paths = {route.format(submission_id=identity) for route in FIELDS for identity in ids}
    public = "".join(api.get(path).text for path in paths)
    seeds = [job.seed for job in competition.jobs] + [
        draw.secret for draw in competition.rows(Draw)
    ]
    assert "execution_failed" in public and "docker_failed" in public
    assert [secret for secret in ("PRIVATE", *seeds) if secret in public] == []

    path = f"/api/submissions/{ids[0]}/diagnosis"
    assert [api.get(path, headers=who).status_code for who in ({}, token("bob"))] == [401, 403]
    own = api.get(path, headers=token("ada")).text
    assert all(text in own for text in (*private.values(), "PRIVATE exception"))


def test_code_is_published_only_once_it_is_judged(api, competition):
    path = f"/api/submissions/{competition.submit('ada', code('é'))}/code"
    for _ in range(2):
        assert (api.get(path).status_code, api.get(path).json()["error_code"]) == (
            403,
            "code_withheld",
        )
        competition.play(10)
    assert api.get(path).json() == {
        "code": code("é"),
        "code_hash": Source("", code("é")).sha256,
        "code_content": code("é"),
    }


@sqlite_only
def test_an_api_key_guards_all_reading_but_the_health_check(api, app, ids):
    app.state.api_key = "sesame"
    for route in FIELDS:
        path = route.format(submission_id=ids["bob"])
        keys = ({}, {"X-API-Key": b"s\xe9same"}, {"X-API-Key": "sesame"})
        expected = [200] * 3 if route == "/health" else [401, 401, 200]
        assert [api.get(path, headers=key).status_code for key in keys] == expected


@sqlite_only
def test_browsers_may_read_from_any_origin_but_not_submit(api):
    origin = {"Origin": "https://dashboard.example"}
    assert api.get("/leaderboard", headers=origin).headers["Access-Control-Allow-Origin"] == "*"
    for method, status in (("GET", 200), ("POST", 400)):
        ask = {
            "Access-Control-Request-Method": method,
            "Access-Control-Request-Headers": "X-API-Key",
        }
        assert api.options("/api/submissions", headers=origin | ask).status_code == status


def test_both_seasons_can_be_read_after_a_holder_has_moved_back(competition, api):
    ada = competition.submit("ada")
    competition.open("mistyped")
    competition.play(40, 40)
    bob = competition.enter("bob", 80, 80)
    competition.open("first")
    for route in ("/?season=1", "/?season=2", f"/submissions/{ada}", f"/submissions/{bob}"):
        assert api.get(route).status_code == 200, route
    board, crowns = (
        api.get(f"{route}?season=2").json() for route in ("/leaderboard", "/api/crowns")
    )
    assert [row["submission_id"] for row in board] == [bob]
    assert {row["submission_id"]: row["final_score"] for row in crowns} == {ada: 40, bob: 80}
