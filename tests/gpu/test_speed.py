"""A starter file's speed, on a model of production's width."""

import json
import subprocess
import sys

import pytest

from tests.gpu.host import CUDA, DEVICE, MARKS, only_on_cuda
from tests.gpu.report import record
from tests.support import ROOT

pytestmark = MARKS


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    file = tmp_path_factory.mktemp("speed") / "figures.json"
    command = [sys.executable, ROOT / "benchmarks/gpu.py", "--device", DEVICE, "--json", file]
    try:
        status = subprocess.run(command).returncode
    finally:  # At the deadline too.
        figures = json.loads(file.read_text()) if file.exists() else {}
        record(**figures)
    return status, figures


def test_a_stage_is_timed_and_accepted(outcome):
    status, figures = outcome
    assert not {key: value for key, value in figures.items() if key.endswith("_error")}
    assert figures["accepted"]
    assert CUDA or status == 0


def test_the_stage_meets_its_targets(outcome):
    only_on_cuda("A target of speed")
    status, figures = outcome
    assert status == 0, {key: figures.get(key) for key in ("speedup", "judged_mfu")}
