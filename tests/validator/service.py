"""The real `stepjudge serve` and `stepjudge worker`, as processes."""

import json
import os
import re
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import STEPJUDGE, settings, submission, wait_for


def sleeper(seconds):
    return submission(before=f"time.sleep({seconds} * timed)", top="import time")


def benchmark_file(folder, **changes):
    changes = {"docker": {"num_gpus": 1}, "min_blocks_between_commits": 0} | changes
    path = folder / "benchmark.json"
    path.write_text(json.dumps(settings(**changes)))
    return path


class Service:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def wait_for(self, condition):
        def holds():
            assert self.process.poll() is None, self.log.read_text()
            return condition()

        return wait_for(holds)

    @property
    def url(self):
        return self.wait_for(lambda: re.search(r"Listening on (\S+)\n", self.log.read_text()))[1]

    def stop(self, signal):
        """Signal the one process, and wait until all that it started has ended too."""
        family = descendants(self.process.pid)
        self.process.send_signal(signal)
        status = self.process.wait(120)
        wait_until_gone(family)
        return status


def serving(benchmark, *options):
    return _running(benchmark.with_name("serve.log"), "serve", "--hparams", benchmark, *options)


def working(home, *options):
    """A worker with a state folder of its own."""
    environment = os.environ | {"STEPJUDGE_HOME": str(home)}
    return _running(home.with_suffix(".log"), "worker", *options, env=environment)


@contextmanager
def _running(log, name, *arguments, **options):
    command = [*STEPJUDGE, name, "--port", "0", *arguments]
    with log.open("w") as output, subprocess.Popen(command, stderr=output, **options) as process:
        try:
            yield Service(process, log)
        finally:
            process.kill()


def descendants(pid):
    children = []
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                children += map(int, (thread / "children").read_text().split())
    return children + [below for child in children for below in descendants(child)]


def wait_until_gone(family, seconds=120):
    with suppress(AssertionError):
        wait_for(lambda: not any(map(alive, family)), seconds)
    left = [Path(f"/proc/{pid}/cmdline").read_text().split("\0") for pid in filter(alive, family)]
    assert not left, f"These are still running: {left}"


def alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False
