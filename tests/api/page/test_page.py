"""What the pages hold, and keep back."""

import math
import re
from datetime import UTC, datetime, timedelta

import pytest

from stepjudge.api.page.chart import draw
from stepjudge.contract.views import Crown
from stepjudge.validator import admin, pauses
from tests.validator.scripted import code, crashed, host_fault, scored, sqlite_only, wrong


def words(reply):
    return " ".join(re.sub(r"<[^>]*>", "", reply.raise_for_status().text).split())


def test_each_entry_is_compared_with_the_holder_before_it(api, competition):
    def before(identity):
        found = re.search(r"That was (\w+)", words(api.get(f"/submissions/{identity}")))
        return found and found[1]

    scores = {"ada": 40, "slow": 30, "bob": 50, "slower": 20, "cy": 70}
    ids = {name: competition.enter(name, mfu, mfu) for name, mfu in scores.items()}
    assert list(map(before, ids.values())) == [None, "ada", "ada", "bob", "bob"]
    competition.write(admin.disqualify, ids["cy"], "")
    assert before(ids["bob"]) == "ada"
    competition.open("second")
    assert before(competition.enter("dee", 5, 5)) is None
    assert "dee holds the crown" in words(api.get("/"))
    assert "bob ended with the crown" in words(api.get("/?season=1"))


@sqlite_only
def test_before_the_first_season(api):
    assert "hasn't opened" in words(api.get("/"))


@sqlite_only
def test_before_the_first_crown(api, competition):
    assert "Nothing is ranked yet" in words(api.get("/"))
    competition.scripts_matches = True
    ada = competition.enter("ada", 40, 40)
    page = api.get("/")
    assert f"Nobody is crowned yet {ada} takes the crown if it passes the audit" in words(page)
    assert "1 ada 40.00%" in words(page) and "Holds the crown" not in page.text


@sqlite_only
def test_a_pause_is_announced(api, competition):
    assert "paused" not in api.get("/").text
    competition.write(pauses.pause, "<b>New GPUs", False, competition.now())
    assert "Judging is paused. &lt;b&gt;New GPUs" in api.get("/").text


@sqlite_only
def test_the_leaderboard_has_pages(api, competition, monkeypatch):
    monkeypatch.setattr("stepjudge.api.page.routes.ENTRIES", 2)
    for name, mfu in (("ada", 40), ("bob", 30), ("cy", 20)):
        competition.enter(name, mfu, mfu)
    first = api.get("/")
    second = api.get("/" + re.search(r'"next" href="(.*?)#', first.text)[1].replace("&amp;", "&"))
    assert "2 bob 30" in words(first) and "3 cy 20" not in words(first)
    assert (
        "3 cy 20" in words(second)
        and "2 bob 30" not in words(second)
        and "Lower" not in second.text
    )


@sqlite_only
def test_nothing_private_or_withheld_is_shown(api, competition):
    competition.open(benchmark_dataset_name="/PRIVATE/corpus.txt", notes="PRIVATE")
    ids = [
        competition.enter("ada", 10, 10),
        competition.enter("ada", *[crashed(message="PRIVATE", output="PRIVATE")] * 2),
        competition.enter("ada", scored(10, flags=["PRIVATE"]), 10),
        competition.enter("ada", wrong(math.nan)),
        competition.submit("ada", code("PRIVATE")),
    ]
    competition.write(admin.disqualify, ids[2], "PRIVATE")
    for _ in range(4):
        competition.play(host_fault("PRIVATE"))
        competition.pass_time(480)
    ids.append(competition.submit("ada", code("PRIVATE too")))
    pages = [
        api.get(path).raise_for_status() for path in ["/", *(f"/submissions/{i}" for i in ids)]
    ]
    everything = "".join(page.text for page in pages)
    assert not [s for s in ("PRIVATE", *(job.seed for job in competition.jobs)) if s in everything]
    assert ["withheld" in page.text for page in pages[1:]] == [False] * 4 + [True] * 2
    downloads = [api.get(f"/submissions/{identity}/train.py") for identity in ids]
    assert [reply.status_code for reply in downloads] == [200] * 4 + [403] * 2
    assert downloads[0].text == code(0)
    assert downloads[0].headers["Content-Disposition"].startswith("attachment")


@sqlite_only
def test_the_key_guards_every_page(api, app, competition):
    entry = f"/submissions/{competition.enter('ada', 10, 10)}"
    app.state.api_key = "se:same"
    ways = [
        ({}, 401),
        ({"auth": ("se:same", "")}, 401),
        ({"headers": {"Authorization": b"Basic \xe9=="}}, 401),
        ({"headers": {"X-API-Key": "wrong"}}, 401),
        ({"auth": ("anyone", "se:same")}, 200),
        ({"headers": {"X-API-Key": "se:same"}}, 200),
    ]
    for path in ("/", entry, f"{entry}/train.py"):
        assert [api.get(path, **way).status_code for way, _ in ways] == [n for _, n in ways]
    for path in ("/", "/?season=9", "/submissions/absent"):
        assert api.get(path).headers["WWW-Authenticate"].startswith("Basic")


@sqlite_only
def test_a_refusal_is_a_page_too(api, competition):
    for path, status in (("/?season=9", 404), ("/?offset=x", 400), ("/submissions/<b>", 404)):
        reply = api.get(path)
        assert (reply.status_code, reply.text[:15]) == (status, "<!doctype html>")
        assert "<b>" not in reply.text
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")


@pytest.mark.parametrize(
    "history",
    [[(0, 40)], [(0, 0.0)], [(0, 0.001), (0, 85)], [(0, 50), (5, 50.5), (9, 50)], [(2, 4), (0, 5)]],
    ids=["one", "zero", "at once", "handed back", "clock set back"],
)
def test_the_chart_holds_any_history_and_its_scale_is_true(history):
    start = datetime(2026, 1, 1, tzinfo=UTC)
    times = [start + timedelta(hours=hour) for hour, _ in history]
    same = {"submission_id": "a", "miner_hotkey": "a", "season": 1, "gain": 0, "began_by": "first"}
    reigns = [
        Crown(final_score=score, since=since, until=until, ended_by=None, **same)
        for (_, score), since, until in zip(history, times, [*times[1:], None], strict=True)
    ]
    chart = draw(reigns, times[-1])
    low, high = (float(chart.scores[end].label[:-1]) for end in (0, -1))
    for step in chart.steps:
        assert 0 <= step.left <= step.right <= 100 and 0 <= step.top <= 100
        read = high - step.top / 100 * (high - low)
        assert read == pytest.approx(step.reign.final_score, abs=(high - low) / 1000)
    assert chart.steps[-1].left < 100 == chart.steps[-1].right
