"""The proof's own logic, on parts that need no device."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu.proof import HERE, PARTS, prove
from tests.support import ROOT, wait_for

SOURCES = {
    "mixed": """
def test_bad(): record(rate=2.5); assert 1 == 2
def test_absent(): pytest.skip("It needs two GPUs.")
def test_good(): pass
""",
    "broken": "import a_missing_package",
    "stuck": """
def test_early(): pass
def test_endless(): record(pid=os.getpid()); time.sleep(600)
def test_late(): pass
""",
    "good": "def test_good(): pass",
    "skipped": "def test_absent(): pytest.skip('It needs a GPU.')",
}


@pytest.fixture
def parts(tmp_path):
    files = {name: tmp_path / f"test_{name}.py" for name in SOURCES}
    for name, file in files.items():
        imports = "import os, time, pytest\nfrom tests.gpu.report import record\n"
        file.write_text(imports + SOURCES[name])
    return files


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.json"


def results(entries):
    return {name: entry["result"] for name, entry in entries.items()}


def test_it_goes_on_after_a_failure_and_never_calls_a_skip_a_pass(parts, path):
    del parts["stuck"]
    assert not prove(parts, list(parts), "cpu", path)
    report = json.loads(path.read_text())
    assert report["result"] == "failed"
    assert list(results(report["parts"]).values()) == ["failed", "failed", "passed", "not run"]
    tests = report["parts"]["mixed"]["tests"]
    assert results(tests) == {"bad": "failed", "absent": "not run", "good": "passed"}
    assert tests["bad"]["figures"] == {"rate": 2.5}
    assert "assert 1 == 2" in tests["bad"]["detail"]
    assert tests["absent"]["detail"] == "It needs two GPUs."
    assert "a_missing_package" in json.dumps(report["parts"]["broken"])


def test_parts_that_run_separately_add_to_one_report(parts, path):
    parts = {"first": parts["mixed"], "second": parts["good"]}
    overall = lambda: json.loads(path.read_text())["result"]  # noqa: E731
    assert prove(parts, ["second"], "cpu", path)
    assert overall() == "incomplete"
    assert not prove(parts, ["first"], "cpu", path)
    assert overall() == "failed"
    assert prove(parts | {"first": parts["second"]}, ["first"], "cpu", path)
    assert overall() == "passed"
    with pytest.raises(SystemExit, match="is a report on cpu"):
        prove(parts, ["first"], "cuda", path)
    assert overall() == "passed"


def test_a_part_is_stopped_at_its_deadline_and_the_next_one_runs(parts, path):
    assert not prove(parts, ["stuck", "good"], "cpu", path, deadline=8)
    stuck, good = (json.loads(path.read_text())["parts"][name] for name in ("stuck", "good"))
    assert (stuck["result"], good["result"]) == ("failed", "passed")
    assert "deadline" in stuck["detail"]
    assert list(results(stuck["tests"]).values()) == ["passed", "unfinished", "not run"]


def test_a_kill_loses_no_result_and_leaves_no_test_running(parts, path):
    code = "import sys, pathlib; from tests.gpu.proof import prove; "
    code += "prove({'stuck': sys.argv[1]}, ['stuck'], 'cpu', pathlib.Path(sys.argv[2]))"
    with subprocess.Popen([sys.executable, "-c", code, parts["stuck"], path], cwd=ROOT) as process:
        try:
            wait_for(lambda: path.exists() and '"pid"' in path.read_text())
        finally:
            process.send_signal(signal.SIGKILL)
    report = json.loads(path.read_text())
    tests = report["parts"]["stuck"]["tests"]
    assert report["result"] == "incomplete"
    assert list(results(tests).values()) == ["passed", "unfinished", "not run"]
    wait_for(lambda: not Path(f"/proc/{tests['endless']['figures']['pid']}/cwd").exists(), 30)


def test_every_file_of_gpu_tests_is_a_part():
    assert set(PARTS.values()) == set(HERE.glob("test_*.py")) - {Path(__file__).resolve()}
