"""A CPU's peak that was measured on a busy machine."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from stepjudge.contract.job import Job
from stepjudge.contract.source import Source
from stepjudge.judge.evaluate import evaluate
from stepjudge.judge.score import BUSY_PEAK, peak_tflops
from stepjudge.protocol.messages import Rate
from tests.support import hparams, submission
from tests.validator.scripted import ScriptedHost

MEASURE = """
import types
from stepjudge.ranks.world import measure_cpu_peak
print(flush=True)
input()
print(measure_cpu_peak(types.SimpleNamespace(ranks=1))[1])
"""


def peak_from(home, *measurements):
    """Each is TFLOP/s and a share of the cores. All must be asked for, and no more."""
    rates = [Rate(per_second=t * 1e12, share_of_cores=share) for t, share in measurements]
    benchmark = SimpleNamespace(home=home, hparams=hparams(docker={"num_gpus": 1}))
    session, notices = SimpleNamespace(ask=lambda *_: [rates.pop(0)]), []
    peak = peak_tflops(benchmark, session, SimpleNamespace(hardware="Xeon"), notices.append)
    assert rates == []
    return peak, notices


def test_every_run_that_uses_a_busy_machines_peak_says_so(tmp_path):
    assert peak_from(tmp_path, (1, 0.2), (2, 0.4), (1, 0.3)) == (2, [BUSY_PEAK])
    assert peak_from(tmp_path) == (2, [BUSY_PEAK])


def test_a_rehearsal_has_no_score_to_doubt(fresh_home):
    def notices(mode):
        job = Job(Source("train.py", submission(top="1 / 0")), benchmark, "42", "bubblewrap", mode)
        return evaluate(job).diagnostics.notices

    benchmark = hparams(docker={"num_gpus": 1}, mfu={"cpu_peak_tflops": None})
    notices("score")
    [peak] = (fresh_home / "peaks").iterdir()
    peak.write_text(json.dumps(json.loads(peak.read_text()) | {"busy": True}))
    assert BUSY_PEAK in notices("score")
    assert BUSY_PEAK not in notices("rehearse")


def test_a_busy_moment_is_measured_again_and_leaves_no_doubt(tmp_path):
    assert peak_from(tmp_path, (1, 0.2), (4, 0.98)) == peak_from(tmp_path) == (4, [])


@pytest.mark.slow
def test_a_measurement_notices_that_its_core_is_shared():
    core = str(min(os.sched_getaffinity(0)))
    python = ["taskset", "--cpu-list", core, sys.executable, "-c"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*python, MEASURE], **pipes) as measurer:
        measurer.stdout.readline()
        with subprocess.Popen([*python, "print(flush=True)\nwhile True: 0"], **pipes) as rival:
            try:
                rival.stdout.readline()
                share = float(measurer.communicate("\n")[0])
            finally:
                rival.kill()
    assert 0 < share < 0.7


def test_the_daemon_warns_at_each_start_until_the_peak_is_set(competition, caplog):
    def warns(notices, **changes):
        caplog.clear()
        host = ScriptedHost(competition, "box", hardware="Epyc", peak_tflops=3, notices=notices)
        competition.open(fleet=[host], **changes)
        return "busy machine" in caplog.text

    assert warns([BUSY_PEAK]) and warns([]) and warns([], notes="The standard is set again.")
    assert not warns([], mfu={"cpu_peak_tflops": 9})
