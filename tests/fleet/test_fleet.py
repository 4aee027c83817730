"""A real daemon with two real hosts, first workers and then Ray nodes, and kills in mid-run."""

import os
import re
import signal
import subprocess
from contextlib import ExitStack, suppress

import httpx
import pytest

from stepjudge.store.models import Judging, Season
from tests.fleet.cluster import ray_cluster
from tests.support import cli, submission
from tests.validator.scripted import sqlite_only
from tests.validator.service import benchmark_file, descendants, serving, wait_until_gone, working

pytestmark = [pytest.mark.slow, sqlite_only]

# It crashes if it can see what controls its host.
CURIOUS = """
for reach, target in ((socket.create_connection, ("127.0.0.1", {port})), (os.stat, {path!r})):
    try:
        reach(target)
    except OSError:
        continue
    raise RuntimeError("It is in reach.")
assert not [name for name in os.environ if "TOKEN" in name or name.startswith("RAY")]
time.sleep(4 * timed)
"""


@pytest.fixture
def benchmark(tmp_path, database_url):
    return benchmark_file(
        tmp_path,
        link="isolated:80mbit",
        storage={"database_url": database_url},
        static_check={"allowed": ["socket"]},
        retry_seconds=0.1,
        host_timeout=2,
        host_tolerance=1000,  # These hosts share their cores with each other and with other tests.
    )


def ride_out_kills(competition, benchmark, urls, path, kill):
    """One file's two runs: the daemon is killed in the first, and its host in the second.

    The other host then audits it.
    """
    competition.write(lambda session: session.delete(session.get(Season, 1)))  # The scripted one.
    options = [word for url in urls for word in ("--evaluator", url)]
    spy = CURIOUS.format(port=urls[0].rpartition(":")[2], path=str(path))

    def timed_run(service, number):
        def started():
            return [row for row in competition.rows(Judging)[number - 1 :] if row.phase == "steps"]

        return service.wait_for(started)[0]

    with serving(benchmark, *options) as service:
        service.wait_for(lambda: "passed its check" in service.log.read_text())
        identity = competition.submit("ada", submission(spy, top="import os, socket, time"))
        timed_run(service, 1)
        service.stop(signal.SIGKILL)
    assert [row.state for row in competition.rows(Judging)] == ["running"]

    with serving(benchmark, *options) as service:
        victim = f"host-{timed_run(service, 2).host}"
        hosts = httpx.get(f"{service.url}/api/stats/validator", timeout=120).json()["hosts"]
        kill(re.search(rf"{victim} is (.*)\.\n", service.log.read_text())[1])
        jobs = {host["name"]: host["current_evaluation"] for host in hosts}
        assert jobs.pop(victim)["submission_id"] == identity
        ((survivor, job),) = jobs.items()
        assert job is None and "127.0.0.1" not in str(hosts)
        service.wait_for(lambda: competition.view(identity).status not in ("pending", "evaluating"))

        def progress():
            rows = [(row.state, row.phase) for row in competition.rows(Judging)]
            return competition.overview().crown, rows

        while not (seen := progress())[0]:
            service.wait_for(lambda seen=seen: progress() != seen)
        runs = httpx.get(f"{service.url}/api/submissions/{identity}/evaluations").json()
        board = cli("board", "--once", "--url", service.url).stdout
        assert service.stop(signal.SIGTERM) == 0
        assert "Traceback" not in service.log.read_text()

    runs, audits = runs[:3], runs[3:]
    assert {(run["audit"], run["success"], run["host"]) for run in audits} == {
        (True, True, survivor)
    }
    assert [run["error_code"] for run in runs] == [None, "host_lost", None]
    assert [run["host"] for run in runs[1:]] == [victim, survivor]
    assert [row.state for row in competition.rows(Judging)] == ["done"] * (3 + len(audits))
    view = competition.view(identity)
    assert (view.status, view.final_score) == ("finished", min(runs[0]["mfu"], runs[2]["mfu"]))
    assert {run.verdict.diagnostics.link for run in view.runs[:3:2]} == {"isolated:80mbit"}
    assert len({run.verdict.diagnostics.peak_tflops for run in view.runs[:3:2]}) == 1
    assert re.search(rf"{victim} +offline", board) and re.search(rf"{survivor} +idle", board)


def test_workers(competition, benchmark, new_home):
    with ExitStack() as stack:
        homes = [new_home(name) for name in "ab"]
        started = [stack.enter_context(working(home, "--hparams", benchmark)) for home in homes]
        workers = {worker.url: worker for worker in started}
        ride_out_kills(
            competition,
            benchmark,
            [*workers],
            homes[0],
            lambda url: workers[url].stop(signal.SIGKILL),
        )
        # Two checks, two runs and the audits: the daemon's restart made no host run anything twice.
        jobs = 4 + sum(row.audit for row in competition.rows(Judging))
        assert sum(worker.log.read_text().count("A job ended") for worker in started) == jobs


def test_ray(competition, benchmark, new_home, monkeypatch):
    def kill(address):
        raylet = cluster.raylets[address.split()[2]]
        for pid in (raylet, *descendants(raylet)):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    with ray_cluster([new_home(name) for name in "ab"]) as cluster:
        for name, value in cluster.environment.items():
            monkeypatch.setenv(name, value)
        ride_out_kills(
            competition, benchmark, [cluster.url], cluster.environment["RAY_TMPDIR"], kill
        )
        family = descendants(cluster.process.pid)
        sockets = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
        own = [line.split()[3] for line in sockets if any(f"pid={pid}," in line for pid in family)]
        assert own and all("127.0.0.1" in address for address in own), own
    wait_until_gone(family)
