"""Real evaluations, and a real server in the model's place."""

import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from stepjudge.planner.adviser import Adviser
from stepjudge.planner.notebook import Attempt
from tests.support import STEPJUDGE, cli, hparams, settings, submission, wait_for

GOOD = submission()
WASTEFUL = submission("for _ in range(600 * timed): torch.ones(500, 500) @ torch.ones(500, 500)")
WRONG = submission(after="result.total_tokens += 1")


def fenced(title, text):
    return f"{title}\n```python\n{text}```\nGood luck!"


@pytest.fixture
def model():
    """It gives its `replies` in turn: a text, raw bytes, a status, or None to be slow."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.asked.append((self.path, body["model"], body["messages"][-1]["content"]))
            if (reply := server.replies.pop(0)) is None:
                return time.sleep(6)
            self.send_response(reply if type(reply) is int else 200)
            self.end_headers()
            completion = json.dumps({"choices": [{"message": {"content": str(reply)}}]})
            return self.wfile.write(reply if type(reply) is bytes else completion.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.replies = [], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.options = ("--endpoint", url, "--model", "small", "--model-timeout", 5)
        yield server
        server.shutdown()


@pytest.fixture
def command(tmp_path):
    (tmp_path / "one.json").write_text(json.dumps(settings(docker={"num_gpus": 1})))
    (tmp_path / "mine.py").write_text(WASTEFUL)
    return "tune", tmp_path / "mine.py", "--hparams", tmp_path / "one.json", "--planned", 0


@pytest.mark.slow
def test_only_a_right_and_faster_file_is_kept_and_a_kill_loses_nothing(command, model, tmp_path):
    model.replies += [
        fenced("Count more.", WRONG),
        None,
        "Bananas.",
        fenced("\x1b[2JIdle less.", GOOD),
    ]
    model.replies += [b"<html>", 500, fenced("Again.", GOOD)]
    folder, command = tmp_path / "mine-tuned", (*command, *model.options)
    with subprocess.Popen([*STEPJUDGE, *map(str, command)]) as first:
        wait_for(lambda: len(model.asked) == 2, seconds=600)
        first.kill()
    assert (folder / "best.py").read_text() == WASTEFUL

    model.replies.insert(0, None)
    done = cli(*command, "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    outcomes = [attempt["outcome"] for attempt in result["attempts"][1:]]
    assert outcomes == ["failed", "no file", "no file", "kept", "no file", "no file", "no file"]
    assert "no answer within 5 s" in result["attempts"][2]["report"]
    assert result["evaluations"] == 3 and result["gain"] > 1.5
    assert "\x1b" not in done.stderr
    assert (folder / "best.py").read_text() == GOOD
    assert (tmp_path / "mine.py").read_text() == WASTEFUL

    path, name, question = model.asked[1]
    assert (path, name) == ("/v1/chat/completions", "small")
    for part in (WASTEFUL, "benchmark_batch_size", "s computing", "Count more.: failed"):
        assert part in question

    spent = cli(*command, "--budget", 3)
    assert "The budget is spent" in spent.stderr and "[4/" not in spent.stderr
    model.replies.append(401)
    refused = cli(*command)
    assert refused.returncode == 2 and "OPENAI_API_KEY" in refused.stderr
    (tmp_path / "mine.py").write_text(GOOD)
    changed = cli(*command)
    assert changed.returncode == 2 and "the tuning of another file" in changed.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--sandbox", "process"), "needs Docker, bubblewrap or --evaluator"),
        (("--model", "small"), "Give both --endpoint"),
        (("--model", "small", "--endpoint", "http://127.0.0.1:8000v1"), "Invalid port"),
        (("--out", "."), "Name another --out"),
    ],
)
def test_what_would_be_unsafe_or_useless_is_refused(command, options, message, tmp_path):
    done = cli(*command, *options, cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr


def test_a_reply_that_was_cut_off_says_so_and_is_quoted(model):
    choice = {
        "message": {"content": "Fuse.\n```python\ndef inner_steps("},
        "finish_reason": "length",
    }
    model.replies.append(json.dumps({"choices": [choice]}).encode())
    own = Attempt(origin="yours", title="mine.py", text=GOOD)
    notebook = SimpleNamespace(best=own, attempts=[own])
    attempt = Adviser(model.options[1], "small", None, 5).propose(notebook, hparams())
    assert attempt.outcome == "no file"
    assert attempt.report.splitlines()[1] == "Fuse." and "limit of tokens" in attempt.report
