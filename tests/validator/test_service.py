"""The service as its users run it: real commands, uvicorn, daemon, sandbox and database."""

import json
import os
import signal
import time

import httpx
import pytest

from stepjudge.contract.errors import HostError
from stepjudge.fleet.evaluators.choose import choose_evaluator
from stepjudge.sandbox.bubblewrap import BubblewrapSandbox
from stepjudge.validator.daemon import Daemon
from tests.support import cli, hparams, submission
from tests.validator.scripted import code, sqlite_only
from tests.validator.service import benchmark_file, descendants, serving, sleeper


def new_miner(name):
    """An environment with its token."""
    token = json.loads(cli("admin", "add-miner", name, "--json").stdout)["token"]
    return os.environ | {"STEPJUDGE_TOKEN": token}


@pytest.mark.slow
def test_the_faster_file_takes_the_crown_and_a_faulty_one_is_rejected(fresh_home, tmp_path):
    files = {
        "tortoise": sleeper(8),
        "hare": sleeper(2),
        "idler": submission().replace("optimizer.step()", "pass"),
    }
    with serving(benchmark_file(tmp_path, evaluation_runs=1), "--sandbox", "bubblewrap") as service:
        url, miners = service.url, {name: new_miner(name) for name in files}

        def submit(name, *options):
            (path := tmp_path / f"{name}.py").write_text(files[name])
            return cli("submit", path, "--url", url, *options, env=miners[name])

        assert json.loads(submit("tortoise", "--json").stdout)["final_score"] is None
        idler = json.loads(submit("idler", "--json").stdout)["submission_id"]
        won = submit("hare", "--wait", "--json")
        assert won.returncode == 0, won.stderr
        assert "in the queue" in won.stderr and "steps" in won.stderr
        hare = json.loads(won.stdout)
        assert hare["runs"][0]["verdict"]["diagnostics"]["sandbox"] == "bubblewrap"
        assert hare["final_score"] == hare["runs"][0]["verdict"]["mfu"] > 0

        lost = cli("status", idler, "--url", url, env=miners["idler"])
        assert lost.returncode == 1
        assert "weight_mismatch" in lost.stdout and "The weights never moved" in lost.stdout
        public = httpx.get(f"{url}/api/submissions/{idler}").json()
        assert (public["status"], public["final_score"]) == ("failed_evaluation", None)
        assert "The weights never moved" in public["error_message"]

        def progress():
            time.sleep(0.5)
            runs = httpx.get(f"{url}/api/submissions/{hare['submission_id']}/evaluations").json()
            return len(runs), httpx.get(f"{url}/api/stats/overview").json()["challenger_id"]

        while (seen := progress())[1]:
            service.wait_for(lambda seen=seen: progress() != seen)
        crown = httpx.get(f"{url}/api/stats/overview").json()["crown"]
        assert crown["submission_id"] == hare["submission_id"] and seen[0] >= 4
        board = cli("board", "--once", "--url", url)
        assert board.returncode == 0, board.stderr
        assert board.stdout.index("hare") < board.stdout.index("tortoise")
        assert service.stop(signal.SIGTERM) == 0


@sqlite_only
def test_sigterm_in_mid_run_cleans_up_and_requeues(competition, database_url, fresh_home, tmp_path):
    first, second = competition.submit("ada", sleeper(250)), competition.submit("bob")
    benchmark = benchmark_file(tmp_path, storage={"database_url": database_url})
    with serving(benchmark, "--sandbox", "bubblewrap") as service:
        service.wait_for(lambda: competition.view(first).phase == "steps")
        assert len(descendants(service.process.pid)) > 2
        rival = cli("serve", "--role", "daemon", "--hparams", benchmark)
        assert rival.returncode == 2 and "already running" in rival.stderr
        assert service.stop(signal.SIGTERM) == 0
        assert "Traceback" not in service.log.read_text()
    assert list((fresh_home / "runs").iterdir()) == []
    assert [competition.view(each).queue_position for each in (first, second)] == [1, 2]
    assert competition.view(first).runs == []


@sqlite_only
def test_the_process_sandbox_is_refused_unless_it_is_named(store, monkeypatch):
    monkeypatch.setattr(BubblewrapSandbox, "obstacle", lambda self: "it is not installed")
    rules, local = hparams(docker={"num_gpus": 1}), choose_evaluator([], "auto", print)
    with pytest.raises(HostError, match=r"no isolation.*not installed.*pass --sandbox process"):
        Daemon(store, rules, "auto", local)
    (dispatcher,) = Daemon(store, rules, "process", local).call_roll()
    assert dispatcher.context.standard.sandbox == "process"


def test_a_link_that_cannot_be_shaped_is_refused(tmp_path):
    (tmp_path / "tc").write_text("#!/bin/sh\necho 'qdisc kind is unknown' >&2\nexit 2\n")
    (tmp_path / "tc").chmod(0o755)
    benchmark = benchmark_file(tmp_path, link="shaped:200mbit")
    broken = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = cli("serve", "--port", 0, "--hparams", benchmark, env=broken)
    assert done.returncode == 3
    assert "needs the link shaped:200mbit" in done.stderr and "qdisc kind" in done.stderr


@sqlite_only
def test_a_miner_is_told_why_with_the_exit_code_of_the_fault(competition, database_url, tmp_path):
    competition.open(min_blocks_between_commits=360)
    competition.miner("ada")
    benchmark = benchmark_file(tmp_path, storage={"database_url": database_url})
    file = tmp_path / "train.py"
    with serving(benchmark, "--role", "api") as service:
        url = service.url
        assert url.startswith("http://127.0.0.1:")
        miner = os.environ | {"STEPJUDGE_TOKEN": competition.tokens["ada"], "STEPJUDGE_URL": url}

        def submit(text, **changes):
            file.write_text(text)
            done = cli("submit", file, "--json", env=miner | changes)
            return done.returncode, json.loads(done.stdout)

        status, refusal = submit("import socket\n" + code(1))
        assert (status, refusal["error_code"]) == (1, "policy_violation")
        assert refusal["error"].startswith("train.py:1: ")
        assert submit(code(1), STEPJUDGE_TOKEN="wrong")[0] == 2
        assert submit(code(1))[1]["queue_position"] == 1
        status, refusal = submit(code(2))
        assert (status, refusal["error_code"]) == (1, "too_soon")
        assert 0 < refusal["diagnostics"]["retry_after_seconds"] <= 4320
        assert cli("status", "no/such", env=miner).returncode == 2
        assert service.stop(signal.SIGTERM) == 0
