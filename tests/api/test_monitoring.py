import pytest
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families

from stepjudge.api import readiness
from stepjudge.store.models import Season
from stepjudge.validator import pauses
from tests.validator.scripted import ScriptedHost, code, host_fault, sqlite_only, wrong


@pytest.fixture
def problems(api, competition, monkeypatch):
    monkeypatch.setattr(readiness, "utc_now", competition.now)

    def ask():
        reply = api.get("/ready")
        found = " ".join(reply.json()["problems"])
        assert (reply.status_code, reply.json()["ready"]) == (
            (503, False) if found else (200, True)
        )
        assert api.get("/health").status_code == 200
        return found

    return ask


def beat(competition):
    competition.write(lambda s: s.execute(sa.update(Season).values(heartbeat_at=competition.now())))


def test_ready_needs_a_daemon_a_working_host_and_no_pause(problems, competition):
    assert not problems()
    competition.write(pauses.pause, "", False, competition.now())
    assert "paused" in problems()
    competition.write(pauses.resume)
    competition.enter("ada", host_fault("/secret/path"))
    assert not problems()
    competition.pass_time(31)
    assert "daemon is offline" in problems()
    beat(competition)
    competition.play(host_fault("/secret/path"))
    assert problems() == "Every host's latest runs ended in a fault of its own."
    competition.enter("bob", 10, 10)
    assert not problems()
    competition.open("fleet", [host := ScriptedHost(competition, "https://secret.example")])
    assert not problems()
    host.known["seconds"] = 99
    competition.pass_time(21_600)
    beat(competition)
    assert competition.idle(host) and problems() == "No host is in service."


def test_ready_needs_a_database_that_takes_writes(problems, store, monkeypatch):
    with monkeypatch.context() as patch, store.writing():
        patch.setattr(readiness, "_PATIENCE_SECONDS", 0.05)
        assert problems() == problems() == "The database doesn't answer."
    assert not problems()
    sqlite = store.engine.dialect.name == "sqlite"
    order = "PRAGMA query_only = ON" if sqlite else "SET TRANSACTION READ ONLY"
    sa.event.listen(store.engine, "begin", lambda connection: connection.exec_driver_sql(order))
    assert problems() == "The database can't be written to."


@sqlite_only
def test_a_competition_that_never_opened_is_not_ready_and_has_metrics(api, app):
    assert api.get("/metrics").status_code == 200
    app.state.api_key = "sesame"
    assert api.get("/ready").json() == {"ready": False, "problems": ["The daemon is offline."]}
    assert api.get("/metrics").status_code == 401


def test_metrics_follow_the_competition(api, token, competition, monkeypatch):
    monkeypatch.setattr("stepjudge.api.monitoring.utc_now", competition.now)
    competition.enter("ada", 40, 40)
    competition.enter("bob", wrong())
    for _ in range(3):
        api.post("/api/submissions", content=code("new"), headers=token("cy"))
    competition.pass_time(1000)
    reply = api.get("/metrics")
    assert reply.headers["Content-Type"].startswith("text/plain; version=")
    found = {
        " ".join([sample.name.removeprefix("stepjudge_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(reply.text)
        for sample in family.samples
    }
    expected = {
        "daemon_online": 0,
        "paused": 0,
        "season": 1,
        "crown_mfu_percent": 40,
        "submissions queued": 1,
        "submissions running": 0,
        "submissions finished": 1,
        "submissions failed": 1,
        "hosts offline": 1,
        "hosts out": 0,
        "events_total upload": 3,
        "events_total crown": 1,
        "events_total host_fault": 0,
        "uploads_total accepted": 1,
        "uploads_total duplicate": 2,
        "upload_seconds_count": 3,
    }
    assert {name: found[name] for name in expected} == expected
    assert 1000 <= found["queue_wait_seconds"] < 1500
