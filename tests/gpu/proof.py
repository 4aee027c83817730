"""Prove this host, part by part, and write one report. `make test-gpu` runs this."""

import argparse
import ctypes
import os
import platform
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from stepjudge.judge.release import release_hash
from tests.gpu.report import PART, PATH, editing

HERE = Path(__file__).resolve().parent
# The most telling come first.
_NAMES = "production verdicts margins speed clock deadlocks starters estimates"
PARTS = {name: HERE / f"test_{name}.py" for name in _NAMES.split()}
DEADLINE_SECONDS, GRACE_SECONDS = 1800, 15
_PR_SET_PDEATHSIG = 1


def prove(parts, chosen, device, path, deadline=DEADLINE_SECONDS):
    """Run the chosen parts, and say whether they all passed. The others keep their results."""
    with editing(path) as report:
        if report.setdefault("device", device) != device:
            sys.exit(f"{path} is a report on {report['device']}. Name another with REPORT=.")
        report.setdefault("result", None)
        earlier = report.get("parts", {})
        report["parts"] = {
            name: earlier[name] if name in earlier and name not in chosen else {"result": "not run"}
            for name in parts
        }
        _conclude(report)
    host = _host()
    for name in chosen:
        with editing(path) as report:
            report["parts"][name] = {"result": "unfinished", "host": host, "tests": {}}
        start = time.monotonic()
        variables = {PATH: str(path), PART: name, "STEPJUDGE_PROOF_DEVICE": device}
        problem = _run(parts[name], variables, deadline)
        with editing(path) as report:
            part = report["parts"][name]
            part["seconds"] = round(time.monotonic() - start)
            ran = any(test["result"] == "passed" for test in part["tests"].values())
            part["result"] = "failed" if problem else "passed" if ran else "not run"
            if problem:
                part["detail"] = problem
            _conclude(report)
    _show(report, path)
    return all(report["parts"][name]["result"] != "failed" for name in chosen)


def _run(file, variables, deadline):
    """Returns what went wrong, if anything did."""
    command = [sys.executable, "-m", "pytest", "-v", "--tb=short", "-p", "tests.gpu.report", file]
    # A rented machine has plugins of its own.
    variables = variables | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUNBUFFERED": "1"}
    # In a session of its own, to be stopped with all that it starts. It dies if this process does.
    process = subprocess.Popen(
        command,
        cwd=HERE.parents[1],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )
    try:
        status = process.wait(deadline)
        return f"pytest exited with status {status}." if status else None
    except subprocess.TimeoutExpired:
        return f"It was stopped at its deadline of {deadline} s."
    finally:
        for number in (signal.SIGINT, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(GRACE_SECONDS)


def _conclude(report):
    results = {part["result"] for part in report["parts"].values()}
    unfailed = "passed" if results == {"passed"} else "incomplete"
    report["result"] = "failed" if "failed" in results else unfailed


def _host():
    host = {"python": platform.python_version(), "stepjudge": release_hash()}
    host |= {name: version(name) for name in ("torch", "transformers")}
    host |= {"cores": len(os.sched_getaffinity(0)), "kernel": platform.release(), "gpus": []}
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        host["gpus"] = subprocess.check_output(query, text=True, timeout=10).splitlines()
    return host


def _show(report, path):
    counts = Counter()
    for name, part in report["parts"].items():
        print(f"\n{name}: {part['result']}. {part.get('detail', '')}")
        for title, test in part.get("tests", {}).items():
            counts[test["result"]] += 1
            reason = f": {test['detail']}" if test["result"] == "not run" else ""
            print(f"  {test['result']:<10} {title}{reason}")
            for figure, value in test.get("figures", {}).items():
                print(f"{'':15}{figure}: {value:{'.4g' if isinstance(value, float) else ''}}")
    tally = ", ".join(f"{count} {result}" for result, count in counts.items())
    print(f"\nOn {report['device']}: {report['result']} ({tally}). The report is {path}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--device", choices=("cuda", "cpu"), required=True)
    parser.add_argument("--report", type=Path, required=True)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"There is no part {min(unknown)!r}. Use {', '.join(PARTS)}.")
    for number in (signal.SIGINT, signal.SIGTERM):  # A background job inherits SIGINT ignored.
        signal.signal(number, signal.default_int_handler)
    sys.exit(not prove(PARTS, args.parts or list(PARTS), args.device, args.report.resolve()))


if __name__ == "__main__":
    main()
