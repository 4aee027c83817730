import socket
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sqlalchemy as sa

from stepjudge.client import Client
from stepjudge.contract.errors import ConfigError, HostError
from stepjudge.contract.views import Overview
from stepjudge.store.models import Code, Submission
from stepjudge.validator import miners
from tests.validator.scripted import code, crashed, sqlite_only, wrong

ROUTE = "/api/submissions"


def outcome(reply):
    return reply.status_code, reply.json().get("error_code")


def unfinished_upload(api, headers, start=b""):
    """The status that an upload gets although its body never ends."""
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection((api.base_url.host, api.base_url.port), 120) as connection:
        connection.sendall(f"POST {ROUTE} HTTP/1.1\r\nHost: test\r\n{head}\r\n".encode() + start)
        return int(connection.makefile("rb").readline().split()[1])


def test_each_refusal_has_its_status_and_says_when_to_retry(api, token, competition):
    competition.open(min_blocks_between_commits=360)

    def post(name, text):
        return api.post(ROUTE, content=text, headers=token(name), params={"name": "../a\0b.py"})

    assert outcome(post("ada", b"")) == (422, "no_code")
    assert outcome(post("ada", b"\xff\0")) == (422, "syntax_error")
    assert outcome(post("ada", "x = " + "-" * 100_000 + "1")) == (422, "syntax_error")
    assert post("ada", code(1)).json()["queue_position"] == 1
    assert outcome(post("bob", code(1))) == (409, "duplicate")
    assert outcome(early := post("ada", code(2))) == (429, "too_soon")
    assert 0 < int(early.headers["Retry-After"]) == early.json()["retry_after_seconds"] <= 4320
    assert [row.file_name for row in competition.rows(Submission)] == ["a\\x00b.py"]


@sqlite_only
def test_only_a_live_token_submits_and_it_is_checked_before_the_body_is_read(
    api, token, competition
):
    assert api.post(ROUTE, content=code(1), headers=token("ada")).status_code == 201
    competition.write(miners.revoke, "ada")
    for headers in (
        {},
        token("ada"),
        {"Authorization": b"Bearer \xff"},
        {"Authorization": "Bearer"},
    ):
        assert outcome(api.post(ROUTE, content=code(2), headers=headers)) == (401, "unauthorized")
    assert unfinished_upload(api, {"Content-Length": 10**12}) == 401


@sqlite_only
@pytest.mark.parametrize(
    "wrap", [bytes, lambda data: iter([data[:9], data[9:]])], ids=["sized", "chunked"]
)
def test_a_file_may_have_500000_bytes_and_no_more(api, token, wrap):
    for size, expected in ((500_001, (413, "code_too_large")), (500_000, (201, None))):
        data = code(1).encode().ljust(size, b"#")
        assert outcome(api.post(ROUTE, content=wrap(data), headers=token("ada"))) == expected


@sqlite_only
def test_an_endless_or_stalled_upload_is_cut_short(api, token, monkeypatch):
    sized, chunked = {"Content-Length": 10**12}, {"Transfer-Encoding": "chunked"}
    assert unfinished_upload(api, token("ada") | sized, b"#" * 500_001) == 413
    chunk = b"%x\r\n%b\r\n" % (50_001, b"#" * 50_001)
    assert unfinished_upload(api, token("ada") | chunked, chunk * 10) == 413
    monkeypatch.setattr("stepjudge.api.uploads._UPLOAD_SECONDS", 0.1)
    assert unfinished_upload(api, token("ada") | sized, b"#") == 408


def test_200_submissions_at_once_are_each_stored_once_or_refused_clearly(api, token, competition):
    competition.open(min_blocks_between_commits=360)
    uploads = [(f"alone{n}", code(n)) for n in range(100)]
    uploads += [(f"twin{n}", f"{code(f'shared{n % 10}')}# {n}") for n in range(50)]
    uploads += [(f"hasty{n % 10}", code(f"own{n}")) for n in range(50)]
    headers = {name: token(name) for name, _ in uploads}
    together = threading.Barrier(len(uploads))

    def post(upload):
        together.wait()
        return api.post(ROUTE, content=upload[1], headers=headers[upload[0]])

    with ThreadPoolExecutor(len(uploads)) as pool:
        replies = list(pool.map(post, uploads))
    expected = {(201, None): 120, (409, "duplicate"): 40, (429, "too_soon"): 40}
    assert Counter(map(outcome, replies)) == expected
    texts, rows = (
        {row.sha256: row.text for row in competition.rows(Code)},
        competition.rows(Submission),
    )
    assert {row.id: (row.miner.name, texts[row.code_hash]) for row in rows} == {
        reply.json()["submission_id"]: upload
        for reply, upload in zip(replies, uploads, strict=True)
        if reply.is_success
    }
    assert [row.position for row in rows] == list(range(1, 121))


@sqlite_only
def test_the_client_tells_a_refusal_from_a_fault_worth_retrying(api, app, store, monkeypatch):
    def overview():
        return Client(str(api.base_url)).get("/api/stats/overview", Overview)

    app.state.api_key = "sesame"
    with pytest.raises(ConfigError, match="STEPJUDGE_API_KEY"):
        overview()
    monkeypatch.setenv("STEPJUDGE_API_KEY", "sesame")
    assert overview().total_submissions == 0
    with pytest.raises(HostError, match="not as a validator does"):
        Client(str(api.base_url)).get("/docs", Overview)
    with store.writing() as session:
        session.execute(sa.text("ALTER TABLE seasons RENAME TO lost"))
    with pytest.raises(HostError, match="The database is unavailable"):
        overview()


# The scripted daemon's heartbeat grows old during the run, and then 503 is the right answer there.
NOT_READY = """
[[operations]]
include-path = "/ready"
checks.not_a_server_error.expected-statuses = [200, "4xx", 503]
"""


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(api, token, competition, tmp_path):
    competition.enter("ada", 10, crashed())
    competition.enter("ada", wrong())
    competition.submit("ada")
    (tmp_path / "schemathesis.toml").write_text(NOT_READY)
    program = Path(sys.executable).with_name("schemathesis")
    options = "--checks not_a_server_error,response_schema_conformance --seed 5 --max-examples 20"
    header = f"Authorization: {token('ada')['Authorization']}"
    command = [program, "run", str(api.base_url.join("/openapi.json")), "-H", header]
    done = subprocess.run(command + options.split(), cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    operations = sum(map(len, api.get("/openapi.json").json()["paths"].values()))
    assert operations > 13 and f"Tested: {operations}" in done.stdout
