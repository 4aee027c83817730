"""A real `stepjudge worker`, judging real files."""

import json
import os
import signal
import socket
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from stepjudge.contract.errors import HostError
from stepjudge.contract.job import Job
from stepjudge.contract.source import Source
from stepjudge.fleet.evaluators.http import HttpHost
from stepjudge.fleet.worker.judge_process import JudgeProcess
from stepjudge.fleet.worker.messages import Order
from tests.fleet.proxy import flaky_proxy
from tests.submissions.bundle import bundle
from tests.support import cli, hparams
from tests.validator.service import benchmark_file, descendants, sleeper, wait_until_gone, working

FIRST, SECOND = "1" * 16, "2" * 16


def job(text, **changes):
    return Job(Source("train.py", text), hparams(**{"docker": {"num_gpus": 1}} | changes), "42")


def order(job_id, text, **changes):
    return Order.of(job_id, job(text, **changes)).model_dump_json()


def outcome(reply):
    return reply.status_code, reply.json().get("error_code")


@pytest.fixture
def worker(new_home):
    with working(new_home("box"), "--sandbox", "bubblewrap") as service:
        yield service


@pytest.fixture
def client(worker, token):
    with httpx.Client(base_url=worker.url, headers=token, timeout=120) as client:
        yield client


def follow(client, job_id, until=None):
    progress = {"phase": "", "status": "pending"}
    while progress["status"] == "pending" and progress["phase"] != until:
        progress = client.get(f"/eval-status/{job_id}", params={"seen": progress["phase"]}).json()
    return progress


def test_it_will_not_start_without_a_token(monkeypatch):
    monkeypatch.setenv("EVAL_AUTH_TOKEN", " ")
    done = cli("worker", "--port", 0)
    assert done.returncode == 2 and "EVAL_AUTH_TOKEN" in done.stderr


def test_nothing_disturbs_a_running_job_and_its_verdict_can_be_read_again(worker, client):
    first, second = order(FIRST, sleeper(2)), order(SECOND, "def inner_steps(")
    assert worker.url.startswith("http://127.0.0.1:")
    assert outcome(httpx.post(f"{worker.url}/evaluate", content=first, timeout=120))[0] == 401
    with pytest.raises(HostError, match="no such job"):
        HttpHost(worker.url, print).progress(FIRST, "")
    accepted = client.post("/evaluate", content=first)
    assert (accepted.status_code, accepted.json()) == (202, {"job_id": FIRST})
    assert follow(client, FIRST, until="steps")["status"] == "pending"

    assert outcome(client.post("/evaluate", content=second)) == (429, "busy")
    assert client.post("/evaluate", content=first).json() == {"job_id": FIRST}
    assert outcome(client.post("/evaluate", content=order(FIRST, "pass")))[0] == 400
    assert httpx.get(f"{worker.url}/health").json() == {"status": "healthy", "busy": True}
    for wrong in ("", "Bearer sesam", "sesame", b"Bearer s\xe9same"):
        for request in (f"GET /eval-status/{FIRST}", "POST /evaluate", "GET /health"):
            reply = client.request(
                *request.split(), content=second, headers={"Authorization": wrong}
            )
            assert outcome(reply) == (401, "unauthorized")
    with socket.create_connection(("127.0.0.1", client.base_url.port), 60) as stranger:
        stranger.sendall(b"POST /evaluate HTTP/1.1\r\nHost: x\r\nContent-Length: 999999\r\n\r\n")
        assert stranger.recv(12) == b"HTTP/1.1 401"  # No byte of the body has been sent.

    done = follow(client, FIRST)
    assert (done["status"], done["result"]["success"]) == ("done", True), done
    assert done["result"]["wall_time_seconds"] > 2
    assert outcome(client.get(f"/eval-status/{SECOND}")) == (404, "unknown_job")
    assert client.post("/evaluate", content=first).status_code == 202
    assert not client.get("/health").json()["busy"]
    assert client.post("/evaluate", content=second).status_code == 202
    assert follow(client, SECOND)["result"]["error_code"] == "syntax_error"
    assert client.get(f"/eval-status/{FIRST}").json() == done

    for body in ("", "{}", first.replace('"seed"', '"novel": 1, "seed"'), " " * 4_000_001 + first):
        assert outcome(client.post("/evaluate", content=body)) == (400, "invalid_request")
    nosy = order("3" * 16, "pass", benchmark_dataset_name=str(worker.log))
    assert outcome(client.post("/evaluate", content=nosy)) == (403, "not_allowed")


def test_a_miner_runs_a_file_through_a_tls_proxy_that_loses_answers(worker, tmp_path):
    database = f"sqlite:///{tmp_path}/private.db"
    benchmark = benchmark_file(tmp_path, storage={"database_url": database}, payment="private")
    with flaky_proxy(worker.url, tmp_path) as (url, certificate, requests):
        (file := tmp_path / "train.py").write_text(sleeper(2))  # The client polls, and sees that.
        command = ("run", file, "--hparams", benchmark, "--evaluator", url)
        trusting = os.environ | {"SSL_CERT_FILE": str(certificate)}
        done = cli(*command, "--json", "--profile", env=trusting)
        assert done.returncode == 0, done.stdout + done.stderr
        refused = cli(*command, env=trusting | {"EVAL_AUTH_TOKEN": "wrong"})
    assert json.loads(done.stdout)["mfu"] > 0 and "steps" in done.stderr
    assert Path(json.loads(done.stdout)["diagnostics"]["profile"]["trace"]).is_file()
    posts = [(body, status) for method, body, status in requests if method == "POST"]
    assert [status for _, status in posts] == [202] * 3 and b"private" not in posts[0][0]
    assert worker.log.read_text().count("A job ended") == 1
    assert len(list((worker.log.with_suffix("") / "runs").iterdir())) == 2, "the next job's spares"
    assert refused.returncode == 2 and "EVAL_AUTH_TOKEN" in refused.stdout


@pytest.mark.slow
def test_a_worker_audits_when_it_is_asked_to(worker, tmp_path):
    (tmp_path / "train.py").write_text(
        bundle("small_savings.DroppedRows", {}, {"at": [2], "rows": [3]})
    )
    options = ("--hparams", benchmark_file(tmp_path), "--evaluator", worker.url, "--json")
    verdict = json.loads(cli("run", tmp_path / "train.py", "--audit", *options).stdout)
    assert verdict["error_code"] == "work_missing", verdict["error"]
    assert verdict["diagnostics"]["audit"]["findings"] == ["Row 3 of step 2 is missing."]


def test_a_worker_on_loopback_is_reached_past_a_proxy_in_the_environment(worker, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as gone:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{gone.getsockname()[1]}")
    monkeypatch.setenv("no_proxy", "")
    assert HttpHost(worker.url, print).busy() is False


def test_a_judge_that_hangs_is_ended_and_the_next_job_gets_another(home, monkeypatch):
    with closing(JudgeProcess()) as judge:
        with monkeypatch.context() as patch:
            patch.setattr(Order, "allowed_seconds", 0.5)
            *_, last = judge.run(Order.of(FIRST, job(sleeper(250))))
        assert last.result.fault == "host" and "no verdict" in last.result.error
        *_, last = judge.run(Order.of(SECOND, job("def inner_steps(")))
    assert last.result.error_code == "syntax_error"


@pytest.mark.slow
def test_a_dead_judge_is_the_hosts_fault_and_a_stopped_worker_leaves_nothing(worker, client):
    client.post("/evaluate", content=order(FIRST, sleeper(250)))
    follow(client, FIRST, until="steps")
    family = descendants(worker.process.pid)
    os.kill(family[0], signal.SIGKILL)
    lost = follow(client, FIRST)
    assert (lost["status"], lost["result"]["fault"]) == ("failed", "host")
    wait_until_gone(family)

    def stop(phase):
        if phase == "steps":
            assert worker.stop(signal.SIGTERM) == 0

    verdict = HttpHost(worker.url, print).judge_once(job(sleeper(250), host_timeout=0.5), stop)
    assert (verdict.error_code, verdict.exit_code) == ("unreachable", 3)
    assert list((worker.log.with_suffix("") / "runs").iterdir()) == []
    assert "Traceback" not in worker.log.read_text()
