"""Real sandboxes that are started ahead: for the reference, and for a host's next job."""

import gc
import os
import shutil
import signal
from pathlib import Path

import pytest

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.job import Job
from stepjudge.contract.source import Source
from stepjudge.fleet.evaluators.local import LocalHost
from stepjudge.sandbox.bubblewrap import BubblewrapSandbox
from stepjudge.sandbox.gpus import NoReading
from tests.support import hparams, judge, submission, wait_for
from tests.validator.service import descendants

ONE_RANK = {"docker": {"num_gpus": 1}}


@pytest.fixture
def sandboxes(monkeypatch):
    """All that the judge has started, in order."""
    started, start = [], BubblewrapSandbox.start

    def noted(sandbox, spec):
        started.append(start(sandbox, spec))
        return started[-1]

    monkeypatch.setattr(BubblewrapSandbox, "start", noted)
    return started


def remaining(sandboxes):
    return [number for number, sandbox in enumerate(sandboxes) if sandbox.spec.folder.exists()]


def ticks(sandbox):
    statuses = (Path(f"/proc/{pid}/stat").read_text() for pid in descendants(sandbox._pid))
    return sum(int(field) for own in statuses for field in own.rpartition(")")[2].split()[11:13])


@pytest.mark.slow
@pytest.mark.cold  # Only a real import takes long enough to run into the timed steps.
def test_the_references_sandbox_starts_beside_the_first_and_is_idle_until_it_trains(sandboxes):
    used = {}

    def look(phase):
        if phase in ("warm-up", "reference"):
            used[phase] = ticks(sandboxes[1])

    verdict = judge(submission(), hparams(**ONE_RANK), seed="beside", on_phase=look)
    assert verdict.success and not verdict.diagnostics.reference_cached, verdict.error
    assert used["warm-up"] == used["reference"] > 0
    assert (len(sandboxes), remaining(sandboxes)) == (2, [])


def test_a_cached_reference_needs_no_sandbox_and_an_unused_one_does_not_stay(sandboxes):
    benchmark = hparams(**ONE_RANK)
    assert judge(submission("1 / 0"), benchmark, seed="unused").error_code == "warmup_failed"
    assert (len(sandboxes), remaining(sandboxes)) == (2, [])
    assert judge(submission(), benchmark).success
    sandboxes.clear()
    assert judge(submission(), benchmark).diagnostics.reference_cached and len(sandboxes) == 1


def test_a_host_has_the_next_jobs_sandboxes_ready_and_uses_each_once(sandboxes, fresh_home):
    def run(text, **changes):
        """Its error, and the sandboxes that there were in its warm-up."""
        seen = []
        benchmark = hparams(**ONE_RANK, mfu={"cpu_peak_tflops": 1}, **changes)
        job = Job(Source("train.py", text), benchmark, "42", "bubblewrap")
        look = lambda phase: phase == "warm-up" and seen.extend(remaining(sandboxes))  # noqa: E731
        return host.evaluate("", job, look).error_code, seen

    crash = submission("1 / 0")
    with (host := LocalHost()).starting_ahead():
        assert run(submission()) == (None, [0, 1]) and remaining(sandboxes) == [2, 3]
        assert run(crash) == ("warmup_failed", [2, 3]) and remaining(sandboxes) == [3, 4]

        os.kill(sandboxes[3]._pid, signal.SIGKILL)
        wait_for(lambda: not sandboxes[3].running())
        assert run(crash) == ("warmup_failed", [4, 5]), "a spare that has died is replaced"
        shutil.rmtree(fresh_home / "assets")
        assert run(crash) == ("warmup_failed", [7, 8]), "so are those with assets that are gone"
        assert run(crash, eval_steps=4) == ("warmup_failed", [10, 11]), "or of another benchmark"
    assert remaining(sandboxes) == []


def test_a_spare_that_cannot_start_or_end_changes_no_verdict(sandboxes, monkeypatch):
    def fail(*_):
        raise NoReading("the driver has gone")

    def stuck():
        destroy()
        raise ErrorCode.sandbox_failed("It won't die.")

    def spoil(phase):
        nonlocal destroy
        if phase == "warm-up":
            monkeypatch.setattr(BubblewrapSandbox, "start", fail)
            destroy = host._spares._waiting[0].stack.pop_all().close
            host._spares._waiting[0].stack.callback(stuck)

    destroy = None
    job = Job(Source("train.py", submission("1 / 0")), hparams(**ONE_RANK), "42", "bubblewrap")
    with (host := LocalHost()).starting_ahead():
        assert host.evaluate("", job, spoil).error_code == "warmup_failed"
    assert (len(sandboxes), remaining(sandboxes)) == (2, [])


def test_a_spare_leaves_no_socket_for_the_collector_to_close():
    def sockets():
        return sum(path.is_socket() for path in Path("/proc/self/fd").iterdir())

    gc.collect()
    gc.disable()
    try:
        before = sockets()
        assert not judge(submission("1 / 0"), hparams(**ONE_RANK), seed="unused").success
        assert sockets() == before
    finally:
        gc.enable()
