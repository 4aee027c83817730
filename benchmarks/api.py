"""The API at 100,000 submissions beside 10,000, and during an evaluation beside idle."""

import argparse
import json
import random
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from statistics import median, quantiles

import httpx
import sqlalchemy as sa
from harness import BIN, STARTERS, Targets, cpu_benchmark, fresh_home

from stepjudge.hparams.file import load_hparams
from stepjudge.store.database import open_database
from stepjudge.store.models import Code, Miner, Reign, Submission, utc_now
from stepjudge.store.transactions import Store
from stepjudge.validator.hosts.roster import enlist
from stepjudge.validator.seasons import open_season

ROUTES = ("/leaderboard", "/api/stats/overview")
SIZES = (10_000, 100_000)
MINERS = 256

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=200)
args = parser.parse_args()


def fill(folder, size):
    """Ten days of submissions whose scores creep up. Returns its benchmark's file."""
    url, now, dice = f"sqlite:///{folder}/{size}.db", utc_now(), random.Random(0)

    def row(n):
        received, score = (
            now - timedelta(days=10 * (1 - n / size)),
            dice.uniform(1, 40 + 20 * n / size),
        )
        return {
            "id": f"{n:012x}",
            "season": 1,
            "position": n,
            "miner_uid": 1 + n % MINERS,
            "code_hash": "0",
            "file_name": "train.py",
            "strategy": {"dp_size": 4},
            "status": "finished",
            "spread": 0.0,
            "scored_host": 1,
            **dict.fromkeys(("score", "ranked_score"), score),
            **dict.fromkeys(("created_at", "updated_at", "queued_at"), received),
        }

    with open_database(url, folder) as engine, Store(engine).writing() as session:
        season = open_season(session, "made up", load_hparams("cpu"), now)
        session.add(Code(sha256="0", text=""))
        session.add_all(Miner(name=f"miner{n}", submitted_at=now) for n in range(MINERS))
        enlist(session, ["made up"], now)
        session.execute(sa.insert(Submission.__table__), [row(n + 1) for n in range(size)])
        season.submissions = size
        best = session.scalars(sa.select(Submission).order_by(Submission.score.desc())).first()
        figures = {"score": best.score, "gain": 0, "threshold": 0.01, "began_by": "first"}
        session.add(Reign(season=1, holder=best, since=best.created_at, **figures))
    return cpu_benchmark(folder / f"{size}.json", storage={"database_url": url})


@contextmanager
def serving(benchmark, *options):
    command = [BIN / "stepjudge", "serve", "--port", "0", "--hparams", benchmark, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            if not (heard := re.search(r"Listening on (\S+)", line := server.stderr.readline())):
                sys.exit(line)
            with httpx.Client(base_url=heard[1], timeout=120) as client:
                yield client
        finally:
            server.terminate()
            server.communicate()


def milliseconds(client, route):
    start = time.perf_counter()
    client.get(route).raise_for_status()
    return 1000 * (time.perf_counter() - start)


def compare_sizes(folder, targets):
    with ExitStack() as stack:
        files = [fill(folder, size) for size in SIZES]
        clients = [stack.enter_context(serving(file, "--role", "api")) for file in files]
        for route in ROUTES:
            times = [
                [milliseconds(client, route) for client in clients] for _ in range(args.rounds)
            ]
            small, large = map(median, zip(*times, strict=True))
            print(f"{route}: {small:.2f} ms at {SIZES[0]:,}, {large:.2f} ms at {SIZES[1]:,}")
            targets.hold(f"{route}, large / small", large / small, high=2)


def compare_busy_with_idle(folder, targets):
    """Four ranks fill the cores, and the API yields to them. A dashboard must stay usable."""

    def poll(client, until):
        times = []
        while not until(times):
            times.append(milliseconds(client, ROUTES[len(times) % 2]))
            time.sleep(0.02)
        return times

    with serving(cpu_benchmark(folder / "one-run.json", evaluation_runs=1)) as client:
        added = subprocess.check_output([BIN / "stepjudge", "admin", "add-miner", "ada", "--json"])
        client.headers["Authorization"] = f"Bearer {json.loads(added)['token']}"
        client.get("/health")
        idle = poll(client, lambda times: len(times) == 50)
        sent = client.post("/api/submissions", content=(STARTERS / "train_pp.py").read_bytes())
        path = f"/api/submissions/{sent.raise_for_status().json()['submission_id']}"
        busy = poll(client, lambda _: client.get(f"{path}/evaluations").json())
        idle += poll(client, lambda times: len(times) == 50)
        if (judged := client.get(path).json())["status"] != "finished":
            sys.exit(f"The file was not scored: {judged}")
    slow = {}
    for name, times in {"idle": idle, "during an evaluation": busy}.items():
        slow[name] = quantiles(times, n=20)[-1]
        tail = f"95% within {slow[name]:.1f} ms, worst {max(times):.1f} ms"
        print(f"{name}: median {median(times):.1f} ms, {tail}")
    targets.hold("95th percentile during an evaluation, ms", slow["during an evaluation"], high=250)


with fresh_home() as folder:
    targets = Targets()
    compare_sizes(folder, targets)
    compare_busy_with_idle(folder, targets)
targets.exit()
