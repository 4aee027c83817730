"""What miners run against a validator: fetch, reproduce, status and --hparams URL."""

import hashlib
import json
import sys

import pytest
from typer.testing import CliRunner

from stepjudge.cli.main import app as commands
from stepjudge.client import Client
from stepjudge.contract.errors import ConfigError
from stepjudge.sandbox.bubblewrap import BubblewrapSandbox
from stepjudge.store.models import Code, Submission
from stepjudge.validator.webhook import Webhook
from tests.support import STARTERS, submission
from tests.validator.scripted import code, sqlite_only

pytestmark = sqlite_only


@pytest.fixture
def url(api):
    return str(api.base_url)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


@pytest.fixture
def run(url, folder, monkeypatch):
    monkeypatch.setenv("STEPJUDGE_URL", url)
    return lambda *arguments: CliRunner().invoke(commands, arguments, catch_exceptions=False)


def publish(competition, text):
    identity = competition.submit("ada", text)
    competition.play(40, 40)
    return identity


def test_fetch_saves_the_code_and_never_overwrites_in_silence(run, competition, folder):
    assert "Nobody holds the crown" in run("fetch", "leader").stderr
    identity = publish(competition, code("é"))
    competition.enter("bob", 30, 30)
    saved = folder / f"train_{identity}.py"
    assert run("fetch", "leader").stdout == f"{saved.name}\n"
    assert saved.read_text() == code("é")
    again = json.loads(run("fetch", identity, "--json").stdout)
    assert (again["path"], again["miner_hotkey"]) == (saved.name, "ada")

    saved.write_text("mine")
    (folder / "link.py").symlink_to("absent.py")
    for options in ([], ["-o", "link.py"], ["-o", "."], ["-o", "absent/train.py"]):
        refused = run("fetch", identity, *options)
        assert (refused.exit_code, refused.stderr[:15]) == (2, "invalid_option:")
    assert saved.read_text() == "mine" and not (folder / "absent.py").exists()
    assert run("fetch", identity, "--force").exit_code == 0
    assert saved.read_text() == code("é")


def test_fetch_writes_nothing_that_is_withheld_damaged_or_oddly_named(run, competition, folder):
    def refusal(identity):
        done = run("fetch", identity, "--json")
        return done.exit_code, json.loads(done.stdout)["error_code"]

    identity = publish(competition, code("a"))
    assert refusal(competition.submit("bob")) == (2, "code_withheld")
    assert refusal("abc") == refusal("") == (2, "not_found")
    with competition.store.writing() as session:
        session.get_one(Code, session.get_one(Submission, 1).code_hash).text = code("b")
    assert refusal(identity) == (3, "unreachable")
    with competition.store.writing() as session:
        session.get_one(Submission, 1).id = "/../../x"
    assert refusal("leader") == (2, "not_found")
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    "head",
    [b"# coding: latin-1\n#" + b"\xe9" * 300_000, b"# coding: unicode_escape\n#\\r"],
    ids=["over the limit in UTF-8", "a carriage return"],
)
def test_no_encoding_keeps_a_file_from_being_fetched(run, api, token, competition, folder, head):
    data = head + b"\n" + code("a").encode()
    sent = api.post("/api/submissions", content=data, headers=token("ada")).json()
    competition.play(40, 40)
    assert run("fetch", "leader", "-o", "saved.py").exit_code == 0
    assert hashlib.sha256((folder / "saved.py").read_bytes()).hexdigest() == sent["code_hash"]


def test_status_lists_a_miners_files_and_shows_a_title_match(run, competition, monkeypatch):
    competition.miner("bob")
    monkeypatch.setenv("STEPJUDGE_TOKEN", competition.tokens["bob"])
    assert run("status").stdout == "You have submitted nothing yet.\n"
    ada = competition.enter("ada", 40, 40)
    competition.scripts_matches = True
    bob = competition.enter("bob", 60, 60)
    competition.play(40, 60)
    waiting = competition.submit("bob")
    _, first, second = (" ".join(line.split()) for line in run("status").stdout.splitlines())
    assert first.startswith(waiting) and first.endswith("queued — 1×1×1 number 1 in the queue")
    assert second.startswith(bob) and second.endswith("+50.00% in 1 pair of at most 20")
    (listed,) = json.loads(run("status", "--json", "--limit", "1").stdout)["submissions"]
    assert listed["submission_id"] == waiting
    assert run("status", "--wait").exit_code == 2
    run("cancel", waiting)
    assert run("status").stdout.splitlines()[1].split()[5] == "cancelled"

    competition.play(60, 40, 40, 60, 60)
    shown = run("status", bob).stdout
    assert "Run 5, a title match:" in shown and "Run 6, an audit:" in shown
    assert f"Title match: won, +50.00% in 3 pairs, against {ada}\nCrown: held by" in shown


@pytest.mark.parametrize("command", ["status", "cancel", "fetch", "reproduce"])
def test_what_is_no_id_is_a_usage_error(run, competition, monkeypatch, command):
    competition.miner("ada")
    monkeypatch.setenv("STEPJUDGE_TOKEN", competition.tokens["ada"])
    for identity in (".", "..", "a/b", ""):
        done = run(command, identity)
        assert done.exit_code == 2 and f"There is no submission {identity!r}" in done.stderr


@pytest.mark.parametrize("address", ["http://", "http://127.0.0.1:99999", "http://127.0.0.1:-1"])
def test_a_url_without_a_host_or_with_no_such_port_is_refused_unasked(new_database, address):
    for kind in (Client, Webhook):
        with pytest.raises(ConfigError, match="is not an http"):
            kind(address)


def test_hparams_come_from_a_url(run, url, app, competition, monkeypatch):
    def check(address, *options):
        return run("check", str(STARTERS / "train_ddp.py"), "--hparams", address, *options)

    competition.open("second", docker={"num_gpus": 4})
    assert [check(address).exit_code for address in (url, f"{url}/api/benchmark/")] == [0, 0]
    first = f"{url}/api/benchmark?season=1"
    assert (check(first).exit_code, check(first, "--num-gpus", "4").exit_code) == (1, 0)
    assert "There is no season 9" in check(f"{url}?season=9").stderr
    app.state.api_key = "sesame"
    assert check(url).exit_code == 2
    monkeypatch.setenv("STEPJUDGE_API_KEY", "sesame")
    assert check(url).exit_code == 0
    competition.open("third", benchmark_dataset_name="notes")
    refused = check(url)
    assert refused.exit_code == 2 and "a server may not choose" in refused.stderr


def test_reproduce_refuses_to_sink_to_no_sandbox(run, competition, monkeypatch):
    identity, jobs = publish(competition, code("a")), []
    monkeypatch.setattr(BubblewrapSandbox, "obstacle", lambda self: "bwrap is not installed")
    monkeypatch.setattr(
        "stepjudge.judge.evaluate.evaluate", lambda job, on_phase: sys.exit(jobs.append(job))
    )
    refused = run("reproduce", identity)
    assert refused.exit_code == 3 and not jobs
    assert "bwrap is not installed" in refused.stderr and "--sandbox process" in refused.stderr
    run("reproduce", identity, "--sandbox", "process", "--audit")
    assert [(job.sandbox, job.mode) for job in jobs] == [("process", "audit")]


@pytest.mark.slow
def test_reproduce_judges_a_file_on_the_benchmark_of_its_own_season(run, competition):
    competition.open("first", eval_steps=4)
    identity = publish(competition, submission())
    competition.open("second", eval_steps=9)
    done = run("reproduce", identity, "--json")
    verdict = json.loads(done.stdout)
    assert done.exit_code == 0, verdict["error"]
    notes = verdict["diagnostics"]
    assert (verdict["total_tokens"], notes["sandbox"]) == (8 * 16 * 4, "bubblewrap")
    assert notes["submission"]["final_score"] == 40
