"""An ordinary upload and a read, while another token sends slow 500 kB files, beside idle."""

import argparse
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from statistics import mean, median

import httpx
from harness import STARTERS, STEPJUDGE, Targets, cpu_benchmark, fresh_home

from stepjudge import paths
from stepjudge.contract.source import MAX_SOURCE_BYTES
from stepjudge.hparams.file import load_hparams
from stepjudge.store.database import open_database
from stepjudge.store.models import utc_now
from stepjudge.store.transactions import Store
from stepjudge.validator.miners import add_miner
from stepjudge.validator.seasons import open_season

ORDINARY = (STARTERS / "train_pp.py").read_text()
ROOM = MAX_SOURCE_BYTES - len(ORDINARY.encode()) - 100
SLOW = (
    "f(" + ",".join(f"a{n:x}=1" for n in range(60_000)) + ")\n",  # It stalls the compiler.
    "a\n" * (ROOM // 2),  # These two compile, and are slow to check.
    f"a{'.b' * 400}\n" * (ROOM // 802),
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=2, help="idle and flooded spells, in turns")
parser.add_argument("--at-once", type=int, default=8, help="slow files under way")
args = parser.parse_args()
marks = count()


def open_competition(folder):
    """No daemon runs, and the rate has no limit: only the handling of uploads is measured."""
    rules = {"min_blocks_between_commits": 0, "uploads_per_minute": 10**6}
    benchmark = load_hparams(str(cpu_benchmark(folder / "benchmark.json", **rules)))
    with open_database(None, paths.home()) as engine, Store(engine).writing() as session:
        open_season(session, "made up", benchmark, utc_now())
        return [add_miner(session, name)[1] for name in ("ordinary", "slow")]


@contextmanager
def serving(log):
    command = [*STEPJUDGE, "serve", "--role", "api", "--port", "0"]
    with log.open("w") as output, subprocess.Popen(command, stderr=output) as server:
        try:
            while not (heard := re.search(r"Listening on (\S+)\n", log.read_text())):
                if server.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            yield heard[1]
        finally:
            server.terminate()


def client(url, token):
    return httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=900)


def upload(api, extra=""):
    return api.post("/api/submissions", content=f"{ORDINARY}{extra}MARK = {next(marks)}\n")


def sample(api, times):
    requests = {"upload": lambda: upload(api), "read": lambda: api.get("/leaderboard")}
    for name, request in requests.items():
        start = time.perf_counter()
        request().raise_for_status()
        times[name].append(1000 * (time.perf_counter() - start))
        time.sleep(0.05)


def flooded_spell(api, hog, times, answers):
    """It lasts until each slow file has had its answer, so it covers every stage of each."""
    with ThreadPoolExecutor(args.at_once) as pool:
        sent = [pool.submit(upload, hog, SLOW[n % len(SLOW)]) for n in range(args.at_once)]
        while not all(file.done() for file in sent):
            sample(api, times)
    answers.update(file.result().json().get("error_code") or "accepted" for file in sent)


with fresh_home() as folder:
    tokens, answers = open_competition(folder), Counter()
    idle, flooded = ({"upload": [], "read": []} for _ in range(2))
    with (
        serving(folder / "serve.log") as url,
        client(url, tokens[0]) as api,
        client(url, tokens[1]) as hog,
    ):
        upload(api).raise_for_status()
        for _ in range(args.rounds):
            for _ in range(40):
                sample(api, idle)
            flooded_spell(api, hog, flooded, answers)
print(f"The slow files: {dict(answers)}")
if not set(answers) <= {"accepted", "syntax_error"}:
    sys.exit("Some slow files never reached the static check.")
targets = Targets()
for name in idle:
    for state, times in {"idle": idle[name], "flooded": flooded[name]}.items():
        figures = f"median {median(times):.1f} ms, mean {mean(times):.1f} ms"
        print(f"{name}, {state}: {figures}, worst {max(times):.1f} ms of {len(times)}")
    # A stall is one sample however long it lasts, so a median would hide it.
    targets.hold(f"{name}, flooded / idle", mean(flooded[name]) / mean(idle[name]), high=3)
targets.exit()
