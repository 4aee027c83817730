"""What the benchmarks share. Each compares things that it measured itself, in one run."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STARTERS = ROOT / "local_test"
BIN = Path(sys.executable).parent
STEPJUDGE = (sys.executable, "-P", "-m", "stepjudge")
# The whole judge's peak, interpreter included. The ranks are other processes.
PEAK = """
import atexit, re, sys
from stepjudge.cli.main import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]))
main(sys.argv[1:])
"""


@contextmanager
def fresh_home():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STEPJUDGE_HOME"] = f"{folder}/home"
        yield Path(folder)


def seconds(*command):
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start


def verdict(file, *options, expect=None):
    command = [*STEPJUDGE, "run", file, "--json", *options]
    result = json.loads(subprocess.run(list(map(str, command)), capture_output=True).stdout)
    if result["error_code"] != expect:
        sys.exit(f"{file}: {result['error_code']}: {result['error']}")
    return result


def cpu_benchmark(path, model=None, **changes):
    """Write a variant of the default benchmark. None removes a key."""
    values = json.loads((ROOT / "hparams/cpu.json").read_text())
    values["benchmark_model_config"] |= model or {}
    path.write_text(json.dumps({k: v for k, v in (values | changes).items() if v is not None}))
    return path


def error_of_median(values):
    """Its standard error, from the order statistics, so that a stall or two don't swell it."""
    ordered, middle, reach = sorted(values), (len(values) - 1) / 2, len(values) ** 0.5 / 2
    low, high = max(0, round(middle - reach)), min(len(values) - 1, round(middle + reach))
    return (ordered[high] - ordered[low]) / 2


class Targets:
    def __init__(self):
        self.missed = False

    def hold(self, name, value, low=0.0, high=float("inf")):
        met = low <= value <= high
        self.missed |= not met
        bounds = [f"at least {low:.3g}"] * (low > 0) + [f"at most {high:.3g}"] * (high < 1e300)
        print(f"{name}: {value:.4g} ({' and '.join(bounds)}: {'met' if met else 'MISSED'})")
        sys.stdout.flush()

    def exit(self):
        sys.exit(int(self.missed))
