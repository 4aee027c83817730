"""SIGTERM stops a judge, even if it arrives where its exception can't get out."""

import subprocess
import sys

import pytest

from stepjudge.fleet.worker.messages import Order
from tests.fleet.test_worker import FIRST, job
from tests.support import submission
from tests.validator.service import benchmark_file

SIGNALLED = """
import runpy, signal
from pkgutil import resolve_name
from unittest.mock import patch
from pydantic import BaseModel, model_serializer

def terminate(self):
    signal.raise_signal(signal.SIGTERM)

def in_a_finalizer():
    type("Dropped", (), {{"__del__": terminate}})()

def in_pydantic():
    Dumped().model_dump()

class Dumped(BaseModel):
    serialize = model_serializer(terminate)

def signalled(*arguments, real=resolve_name({target!r})):
    {place}()
    return real(*arguments)

with patch({target!r}, signalled):
    runpy.run_module({module!r}, run_name="__main__")
"""
IN_A_RUN = "stepjudge.judge.evaluate.notices_for"
places = pytest.mark.parametrize("place", ["in_a_finalizer", "in_pydantic"])


def command(module, target, place, *arguments):
    script = SIGNALLED.format(module=module, target=target, place=place)
    return [sys.executable, "-P", "-c", script, *arguments]


@places
def test_a_run_ends_without_a_verdict(place, tmp_path):
    (file := tmp_path / "train.py").write_text(submission())
    arguments = "run", file, "--hparams", benchmark_file(tmp_path), "--json"
    run = command("stepjudge", IN_A_RUN, place, *arguments)
    done = subprocess.run(run, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (130, ""), done.stderr


@places
def test_a_workers_judge_ends_without_a_verdict(place):
    run = command("stepjudge.fleet.worker.judge_process", IN_A_RUN, place)
    with subprocess.Popen(run, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as judge:
        try:
            print(
                Order.of(FIRST, job(submission())).model_dump_json(), file=judge.stdin, flush=True
            )
            assert judge.wait(120) == 0
            assert "error_code" not in judge.stdout.read()
        finally:
            judge.kill()


def test_an_idle_daemon_ends(tmp_path):
    benchmark = benchmark_file(tmp_path, storage={"database_url": f"sqlite:///{tmp_path}/x.db"})
    arguments = "serve", "--role", "daemon", "--hparams", benchmark, "--sandbox", "bubblewrap"
    run = command("stepjudge", "stepjudge.validator.claims.resume", "in_a_finalizer", *arguments)
    done = subprocess.run(run, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "KeyboardInterrupt" in done.stderr, done.stderr
