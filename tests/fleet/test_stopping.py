"""A real daemon stops a real run, on each kind of host."""

import signal
import threading
from pathlib import Path

import pytest
from filelock import FileLock

from stepjudge.client import Client
from stepjudge.contract.errors import ConfigError
from stepjudge.fleet.evaluators.http import HttpHost
from stepjudge.fleet.evaluators.local import LocalHost
from stepjudge.fleet.worker.messages import Order
from stepjudge.judge.stopping import stopped_by
from stepjudge.store.models import Judging, Season
from stepjudge.validator import admin, miners
from tests.fleet.cluster import ray_cluster
from tests.fleet.test_worker import FIRST, SECOND, job
from tests.validator.scripted import sqlite_only
from tests.validator.service import alive, benchmark_file, descendants, serving, sleeper, working

WAITING = "waiting for another evaluation"


def stopping_at(host, job_id, phase):
    """The verdict of a file that would sleep for an hour."""
    stop = threading.Event()
    with stopped_by(stop):
        return host.evaluate(job_id, job(sleeper(3600)), lambda now: now == phase and stop.set())


def test_a_run_that_waits_for_the_machine_stops(home):
    with FileLock(home / "machine.lock"):
        assert stopping_at(LocalHost(), FIRST, WAITING).error_code == "cancelled"


def test_a_worker_stops_only_the_job_that_is_named_and_only_for_its_token(new_home):
    home = new_home("box")
    with working(home, "--sandbox", "bubblewrap") as worker, FileLock(home / "machine.lock"):
        host = HttpHost(worker.url, print)
        host.post(Order.of(FIRST, job(sleeper(3600))))
        assert stopping_at(host, SECOND, WAITING).error_code == "cancelled"
        with pytest.raises(ConfigError, match="EVAL_AUTH_TOKEN"):
            Client(worker.url, "wrong").post(f"/stop/{FIRST}", dict, b"")
        assert host.busy() and host.stop(FIRST)
        worker.wait_for(lambda: not host.busy())
        assert host.progress(FIRST, "").result.error_code == "cancelled"


@pytest.fixture
def benchmark(tmp_path, database_url):
    """No deadline of its own ends a run while the test waits."""
    return benchmark_file(tmp_path, storage={"database_url": database_url}, eval_timeout=3600)


def stop_runs(competition, service, host_pid, home, *ways):
    def in_a_sandbox(pid):
        return Path(f"/proc/{pid}/ns/pid").readlink() != Path("/proc/self/ns/pid").readlink()

    url = service.url
    stop = {
        "cancel": lambda identity: Client(url, competition.tokens["cancel"]).cancel(identity),
        "disqualify": lambda identity: competition.write(admin.disqualify, identity, ""),
        "revoke": lambda identity: competition.write(miners.revoke, "revoke"),
    }
    service.wait_for(lambda: competition.overview().season)
    for way in ways:
        identity = competition.submit(way, f"{sleeper(3000)}\nMARK = {way!r}")
        service.wait_for(lambda identity=identity: competition.view(identity).phase == "steps")
        sandbox = list(filter(in_a_sandbox, filter(alive, descendants(host_pid))))
        stop[way](identity)
        service.wait_for(lambda: competition.rows(Judging)[-1].state != "running")
        assert sandbox and not any(map(alive, sandbox)) and not list((home / "runs").iterdir())
    competition.submit("next")
    service.wait_for(lambda: competition.rows(Judging)[-1].phase == "start")
    assert [row.state for row in competition.rows(Judging)[:-1]] == ["given_up"] * len(ways)
    assert service.stop(signal.SIGTERM) == 0
    log = service.log.read_text()
    assert not [word for word in ("Traceback", "offline", "host_fault", "check.") if word in log]


@pytest.fixture
def unopened(competition):
    competition.write(lambda session: session.delete(session.get(Season, 1)))
    return competition


@sqlite_only
@pytest.mark.parametrize(
    "ways",
    [
        pytest.param(["cancel"], marks=pytest.mark.slow),
        pytest.param(["disqualify", "revoke"], marks=pytest.mark.exhaustive),
    ],
)
def test_on_this_machine(unopened, benchmark, home, ways):
    with serving(benchmark, "--sandbox", "bubblewrap") as service:
        stop_runs(unopened, service, service.process.pid, home, *ways)


@sqlite_only
@pytest.mark.slow
def test_on_a_worker(unopened, benchmark, new_home):
    with (
        working(home := new_home("box"), "--hparams", benchmark) as worker,
        serving(benchmark, "--evaluator", worker.url) as service,
    ):
        stop_runs(unopened, service, worker.process.pid, home, "disqualify")


@sqlite_only
@pytest.mark.exhaustive
def test_on_ray(unopened, benchmark, new_home, monkeypatch):
    with ray_cluster([home := new_home("node")]) as cluster:
        for name, value in cluster.environment.items():
            monkeypatch.setenv(name, value)
        with serving(benchmark, "--evaluator", cluster.url) as service:
            stop_runs(unopened, service, cluster.process.pid, home, "revoke")
