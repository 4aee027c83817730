"""A starter file's speed, on a model of production's width."""

import json
import subprocess
import sys

from tests.gpu.host import DEVICE, MARKS
from tests.gpu.report import record
from tests.support import ROOT

pytestmark = MARKS


def test_the_gpu_benchmark_meets_its_targets(tmp_path):
    file = tmp_path / "figures.json"
    command = [sys.executable, ROOT / "benchmarks/gpu.py", "--device", DEVICE, "--json", file]
    try:
        status = subprocess.run(command).returncode
    finally:  # At the deadline too.
        if file.exists():
            record(**json.loads(file.read_text()))
    assert status == 0
    assert json.loads(file.read_text())
