"""The log of events and the webhook, which posts to a server that these tests start."""

import json
import logging
import signal
import socket
from contextlib import suppress

import httpx
import pytest

from stepjudge.contract.errors import ConfigError
from stepjudge.store.models import utc_now
from stepjudge.validator import announcer, trail, webhook
from stepjudge.validator.webhook import Webhook
from tests.support import cli, submission, wait_for
from tests.validator.scripted import ScriptedHost, host_fault, sqlite_only
from tests.validator.service import benchmark_file, serving
from tests.validator.test_review import body, model, silent, trickling  # noqa: F401

SECRET = "/hooks/s3cr3t"


@pytest.fixture
def hook(model, caplog):  # noqa: F811
    caplog.set_level(logging.DEBUG, "stepjudge")
    model.reply, model.url = body(b"ok"), f"http://127.0.0.1:{model.server_port}{SECRET}"
    model.posts = lambda: [post for _, _, post in model.requests]
    return model


def tell(store, listener=None):
    for follower in announcer.followers(store, listener):
        follower.catch_up()


def test_an_event_is_logged_once_and_only_after_its_commit(competition, store, caplog):
    caplog.set_level(logging.INFO, "stepjudge")
    (log,) = announcer.followers(store, None)
    caplog.clear()
    with suppress(ZeroDivisionError), store.writing() as session:
        trail.record(session, "admin.revoke", "never", utc_now())
        session.flush()
        log.catch_up()
        raise ZeroDivisionError
    identity = competition.enter("ada", host_fault("A\nforged line"))
    assert not caplog.records
    log.catch_up()
    tell(store)  # As after a restart.
    (record,) = caplog.records
    assert record.levelname == "WARNING" and "\n" not in record.message
    assert record.message.startswith(f'host_fault {identity} miner="ada" host="host-1"')


def test_the_webhook_hears_of_new_crowns_and_lost_hosts_even_across_a_restart(
    competition, store, hook
):
    competition.enter("before", 10, 10)
    tell(store, Webhook(hook.url))
    ada = competition.enter("ada", 40, 40)
    odd = ScriptedHost(competition, "https://odd.example", hardware="Atom")
    competition.open("fleet", [ScriptedHost(competition, "usual"), odd])
    assert competition.idle(odd)
    for _ in range(2):
        tell(store, Webhook(hook.url))
    crown, out = hook.posts()
    assert crown["text"] == f"ada holds the crown with {ada}, at an MFU of 40.00%."
    assert (crown["kind"], crown["subject"], crown["details"]["score"]) == ("crown", ada, 40)
    assert out["text"].startswith("host-3 is out. Its hardware is Atom")
    assert {path for path, *_ in hook.requests} == {SECRET} and "odd.example" not in str(out)


@sqlite_only
@pytest.mark.parametrize("failing", [body(b"", 500), body(b"", 302), lambda handler: None, silent])
def test_a_failed_post_is_tried_again_and_then_dropped(
    competition, store, hook, failing, caplog, monkeypatch
):
    monkeypatch.setattr(webhook, "_WAITS", (0, 0))
    _, follower = announcer.followers(store, Webhook(hook.url))
    competition.enter("ada", 10, 10)
    hook.reply = failing
    with monkeypatch.context() as patch:
        patch.setattr(webhook, "_TIMEOUT_SECONDS", 0.2)
        for _ in range(4):
            follower.catch_up()
    ends = [line.split(". ")[-1] for line in caplog.messages if "webhook" in line]
    assert ends == ["It is tried again in 0 s."] * 2 + ["It is dropped."]
    assert "s3cr3t" not in caplog.text and "127.0.0.1" not in caplog.text
    hook.reply = trickling  # Its status is all that matters.
    competition.enter("bob", 20, 20)
    follower.catch_up()
    assert hook.posts()[-1]["details"]["miner"] == "bob"
    assert sum("webhook" in line for line in caplog.messages) == 3


@sqlite_only
def test_a_dead_endpoint_is_not_asked_again_at_once(competition, store, caplog, monkeypatch):
    monkeypatch.setattr(webhook, "_WAITS", (900,))
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        listener = Webhook(f"http://127.0.0.1:{unheard.getsockname()[1]}{SECRET}")
        tell(store, listener)
        competition.enter("ada", 10, 10)
        for _ in range(3):
            tell(store, listener)
    (complaint,) = [line for line in caplog.messages if "webhook" in line]
    assert "ConnectError" in complaint and "s3cr3t" not in complaint


def test_a_silent_endpoint_stalls_neither_judging_nor_the_log_nor_a_stop(
    competition, store, hook, caplog, monkeypatch
):
    monkeypatch.setattr(announcer, "_POLL_SECONDS", 0.05)
    monkeypatch.setattr(webhook, "_TIMEOUT_SECONDS", 600)
    hook.reply = silent
    with announcer.announcing(store, Webhook(hook.url)):
        competition.enter("ada", 10, 10)
        wait_for(hook.posts)
        bob = competition.enter("bob", 20, 20)
        wait_for(lambda: f"crown {bob}" in caplog.text)
    assert len(hook.posts()) == 1


@pytest.mark.parametrize("url", ["s3cr3t", "ftp://s3cr3t", "http:///s3cr3t", "http://[s3cr3t\0"])
def test_an_unusable_url_is_refused_without_being_shown(url):
    with pytest.raises(ConfigError, match="STEPJUDGE_WEBHOOK_URL") as caught:
        Webhook(url)
    assert "s3cr3t" not in caught.value.message


@pytest.mark.slow
def test_the_real_service_logs_json_and_keeps_the_url_to_itself(
    fresh_home, tmp_path, hook, monkeypatch
):
    monkeypatch.setenv("STEPJUDGE_WEBHOOK_URL", hook.url)
    benchmark = benchmark_file(tmp_path, evaluation_runs=1, netuid=3)
    options = "--sandbox", "bubblewrap", "--log-format", "json", "--log-level", "debug"
    with serving(benchmark, *options) as service:

        def lines():
            return list(map(json.loads, service.log.read_text().split("\n")[:-1]))

        heard = service.wait_for(lambda: [x for x in lines() if "Listening" in x["message"]])
        token = cli("admin", "add-miner", "ada").stdout.strip()
        with httpx.Client(base_url=heard[0]["message"].split()[-1], timeout=120) as api:
            api.headers["Authorization"] = f"Bearer {token}"
            for text in ("def (", submission()):
                api.post("/api/submissions", content=text)
            assert service.wait_for(hook.posts)[0]["details"]["miner"] == "ada"
            assert api.get("/ready").status_code == 200
            assert 'stepjudge_events_total{kind="crown"} 1.0' in api.get("/metrics").text
        assert service.stop(signal.SIGTERM) == 0
    kinds = {line.get("kind") for line in lines()}
    assert {"admin.add_miner", "upload_refused", "upload", "verdict", "judged", "crown"} <= kinds
    assert (lines()[0]["level"], "netuid" in lines()[0]["message"]) == ("warning", True)
    for file in (service.log, *fresh_home.glob("stepjudge.db*")):
        assert b"s3cr3t" not in file.read_bytes() and token.encode() not in file.read_bytes()


def test_a_fatal_error_is_a_json_line_too_and_lower_levels_are_left_out(fresh_home, tmp_path):
    options = "--log-format", "json", "--log-level", "ERROR", "--evaluator", "nowhere"
    done = cli("serve", "--port", 0, "--hparams", benchmark_file(tmp_path, netuid=3), *options)
    (line,) = map(json.loads, done.stderr.splitlines())
    assert (done.returncode, line["level"]) == (2, "error") and "EVAL_AUTH_TOKEN" in line["message"]
