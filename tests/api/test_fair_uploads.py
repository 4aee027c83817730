"""One client can't use up what the others need."""

import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest

from stepjudge.api import connections, upload_desk
from stepjudge.store.models import Submission
from stepjudge.validator import intake, miners
from tests.support import wait_for
from tests.validator.scripted import code, sqlite_only

ROUTE = "/api/submissions"


@pytest.fixture
def slow_checks(monkeypatch):
    """A file that says "slow" stays in the static check until `over` is set."""
    state, check = SimpleNamespace(begun=[], over=threading.Event()), intake.check_apart

    def lingering(source, rules):
        if "slow" in source.text:
            state.begun.append(source)
            assert state.over.wait(120)
        return check(source, rules)

    monkeypatch.setattr(intake, "check_apart", lingering)
    yield state
    state.over.set()


def test_one_tokens_slow_files_hold_up_only_its_own(
    api, app, token, competition, slow_checks, monkeypatch
):
    monkeypatch.setattr(upload_desk, "_MOST_WAITING", 8)
    hog, ada = token("hog"), token("ada")
    with ThreadPoolExecutor(8) as pool:
        slow = [
            pool.submit(api.post, ROUTE, content=code(f"slow{n}"), headers=hog) for n in range(8)
        ]
        lane = app.state.uploads._lanes[competition.miner("hog")]
        wait_for(lambda: lane.waiting == 8 and slow_checks.begun)
        assert api.post(ROUTE, content=code(1), headers=ada).status_code == 201
        assert api.get("/api/stats/overview").json()["total_submissions"] == 1
        ninth = api.post(ROUTE, content=code(2), headers=hog)
        assert (ninth.status_code, ninth.json()["error_code"]) == (429, "rate_limited")
        assert len(slow_checks.begun) == 1
        competition.write(miners.revoke, "hog")
        slow_checks.over.set()
    assert [upload.result().status_code for upload in slow] == [401] * 8
    assert [row.miner.name for row in competition.rows(Submission)] == ["ada"]


@sqlite_only
def test_a_tokens_rate_counts_its_refusals_and_the_wait_it_names_is_true(
    api, token, competition, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "stepjudge")
    competition.open(uploads_per_minute=3)
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(upload_desk, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def post(text, at, name="ada"):
        clock.now = at
        return api.post(ROUTE, content=text, headers=token(name))

    first = post(code(1), 0)
    assert [post(code(1), 10).status_code, post("def (", 20).status_code] == [409, 422]
    for at, wait in ((20.5, 40), (30, 30), (59.9, 1)):
        refused = post(code(2), at)
        assert (refused.status_code, refused.json()["error_code"]) == (429, "rate_limited")
        assert int(refused.headers["Retry-After"]) == refused.json()["retry_after_seconds"] == wait
    assert post(code(3), 59.9, "bob").status_code == 201
    assert [post(code(2), 60).status_code, post(code(4), 60).status_code] == [201, 429]
    told = [line for line in caplog.messages if line.startswith("upload")]
    assert len(told) == 9 and told[:2] == [
        f'upload {first.json()["submission_id"]} miner="ada"',
        'upload_refused ada error_code="duplicate"',
    ]


@pytest.fixture
def connect(api, monkeypatch):
    monkeypatch.setattr(connections, "_IDLE_SECONDS", 0.2)
    return lambda: socket.create_connection((api.base_url.host, api.base_url.port), 60)


@sqlite_only
@pytest.mark.parametrize(
    ("start", "drip"),
    [
        (b"", b""),
        (b"GET /health HTTP/1.1\r\nHost: ", b"a"),
        (b"GET /health HTTP/1.1\r\nHost: a\r\n\r\nGET /", b"a"),
        (b"POST /api/submissions HTTP/1.1\r\nHost: a\r\nContent-Length: 999999\r\n\r\n", b"#"),
    ],
    ids=["silent", "half a head", "half a second head", "the body of a refused upload"],
)
def test_a_connection_that_gets_nowhere_is_closed(connect, start, drip):
    def is_closed():
        try:
            connection.sendall(drip)
            return connection.recv(1 << 16) == b""
        except BlockingIOError:
            return False
        except ConnectionError:
            return True

    with connect() as connection:
        connection.sendall(start)
        connection.setblocking(False)
        assert wait_for(is_closed, 30)


@sqlite_only
def test_a_client_that_never_takes_its_replies_is_dropped(connect, competition):
    identity = competition.submit("ada", code(1).ljust(400_000, "#"))
    competition.play(10, 10)
    request = f"GET {ROUTE}/{identity}/code HTTP/1.1\r\nHost: a\r\n\r\n".encode()

    def is_dropped():
        with suppress(ConnectionError):
            connection.sendall(request)
            return False
        return True

    with connect() as connection:
        connection.sendall(request * 50)
        assert wait_for(is_dropped, 60)


@sqlite_only
def test_a_request_that_is_being_worked_on_is_not_idle(api, token, slow_checks, monkeypatch):
    waiting, wait = [], connections.ImpatientProtocol._wait
    monkeypatch.setattr(
        connections.ImpatientProtocol, "_wait", lambda self: (waiting.append(self), wait(self))
    )
    with ThreadPoolExecutor(1) as pool:
        upload = pool.submit(api.post, ROUTE, content=code("slow"), headers=token("ada"))
        wait_for(lambda: slow_checks.begun)
        waiting[0].loop.call_soon_threadsafe(waiting[0]._expire, 0)
        wait_for(lambda: len(waiting) > 1 or upload.done())
        slow_checks.over.set()
    assert upload.result().status_code == 201
