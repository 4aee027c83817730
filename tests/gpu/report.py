"""The proof's report, and the pytest plugin that writes each result into it as it comes."""

import json
import os
from contextlib import contextmanager
from pathlib import Path

from stepjudge.paths import write_atomically

PATH, PART = "STEPJUDGE_PROOF_REPORT", "STEPJUDGE_PROOF_PART"
_KEPT_DETAIL = 12_000


@contextmanager
def editing(path):
    report = json.loads(path.read_text()) if path.exists() else {}
    yield report
    write_atomically(path, json.dumps(report, indent=1).encode() + b"\n")
    path.chmod(0o644)


def record(**figures):
    """Put figures beside the running test. Do it before asserting, so that a failure has them."""
    name = _name(os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0])
    with _tests() as tests:
        tests.setdefault(name, {}).setdefault("figures", {}).update(figures)


@contextmanager
def _tests():
    if PATH not in os.environ:  # Under plain pytest there is no report.
        yield {}
        return
    with editing(Path(os.environ[PATH])) as report:
        yield report["parts"][os.environ[PART]]["tests"]


def _name(nodeid):
    return nodeid.rpartition("::")[2].removeprefix("test_")


def pytest_collectreport(report):
    if report.failed:
        with _tests() as tests:
            tests[report.nodeid] = {"result": "failed", "detail": report.longreprtext}


def pytest_collection_finish(session):
    with _tests() as tests:
        for item in session.items:
            tests[_name(item.nodeid)] = {"result": "not run", "detail": "The part ended first."}


def pytest_runtest_logstart(nodeid):
    with _tests() as tests:
        tests[_name(nodeid)] = {"result": "unfinished", "seconds": 0}


def pytest_runtest_logreport(report):
    with _tests() as tests:
        test = tests[_name(report.nodeid)]
        test["seconds"] = round(test["seconds"] + report.duration, 1)
        if report.failed:
            test["result"], test["detail"] = "failed", report.longreprtext[-_KEPT_DETAIL:]
            test["output"] = (report.capstdout + report.capstderr)[-_KEPT_DETAIL:]
        elif report.skipped:
            test["result"], test["detail"] = "not run", report.longrepr[2].removeprefix("Skipped: ")
        elif report.when == "call":
            test["result"] = "passed"
