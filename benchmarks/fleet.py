"""What a second one-core host adds, and what it costs to run a job on a host instead of here."""

import argparse
import os
import secrets
import signal
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from datetime import datetime
from statistics import median

import httpx
import numpy as np
from harness import ROOT, STARTERS, Targets, error_of_median, fresh_home

from stepjudge.contract.job import Job
from stepjudge.contract.source import read_source
from stepjudge.fleet.evaluators.choose import choose_evaluator
from stepjudge.hparams.file import load_hparams

sys.path.append(str(ROOT))
from tests.fleet.cluster import ray_cluster
from tests.support import cli
from tests.validator.service import benchmark_file, serving, working

CORES = sorted(os.sched_getaffinity(0))
FILE = STARTERS / "train_pp.py"
FORMS = ("http", "ray")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", choices=["dispatch", *FORMS], help="Dispatch, or one form's scaling.")
parser.add_argument("--runs", type=int, default=15, help="For each host.")
args = parser.parse_args()
if len(CORES) < 2 or args.runs < 5:
    parser.error("it needs two cores, and at least 5 runs")


@contextmanager
def pinned(core):
    os.sched_setaffinity(0, [core])
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)


def new_home(folder):
    """All share their references, since what is measured is the steady state."""
    (home := folder / secrets.token_hex(4)).mkdir()
    (folder / "references").mkdir(exist_ok=True)
    (home / "references").symlink_to(folder / "references")
    return home


def start_hosts(stack, folder, form, count):
    """Returns what `--evaluator` takes."""
    homes = [new_home(folder) for _ in range(count)]
    if form == "ray":
        cluster = stack.enter_context(ray_cluster(homes, CORES))
        os.environ.update(cluster.environment)
        return [cluster.url]
    urls = []
    for home, core in zip(homes, CORES, strict=False):
        with pinned(core):
            urls.append(stack.enter_context(working(home, "--sandbox", "bubblewrap")).url)
    return urls


def evaluations_per_hour(folder, form, count):
    """Through a real `serve`, which has no core of its own."""
    os.environ["STEPJUDGE_HOME"] = str(new_home(folder))
    rules = {"evaluation_runs": 1, "adaptive_threshold": {"base_threshold": 1000}}
    benchmark = benchmark_file(folder, docker={}, host_tolerance=10, **rules)
    with ExitStack() as stack:
        options = [f"--evaluator={url}" for url in start_hosts(stack, folder, form, count)]
        service = stack.enter_context(serving(benchmark, "--sandbox", "bubblewrap", *options))
        token = {"Authorization": f"Bearer {cli('admin', 'add-miner', 'ada').stdout.strip()}"}
        api = stack.enter_context(httpx.Client(base_url=service.url, headers=token, timeout=300))
        texts = [f"{FILE.read_text()}\nCOPY = {n}\n" for n in range(args.runs * count)]
        sent = [api.post("/api/submissions", content=text).raise_for_status() for text in texts]
        while (queue := api.get("/api/stats/queue").json())["finished_count"] < len(sent):
            if queue["failed_count"]:
                sys.exit(service.log.read_text())
            time.sleep(1)
        starts = defaultdict(list)
        for reply in sent:
            (run,) = api.get(f"/api/submissions/{reply.json()['submission_id']}/evaluations").json()
            if run["error_code"] is None:
                starts[run["host"]].append(datetime.fromisoformat(run["created_at"]).timestamp())
        service.stop(signal.SIGTERM)
    # From when the references are there until the queue runs dry, every host is at work.
    warm = [sorted(times)[2:] for times in starts.values()]
    begin, end = max(times[0] for times in warm), min(times[-1] for times in warm)
    done = sum(np.ptp(np.interp([begin, end], times, range(len(times)))) for times in warm)
    return 3600 * done / (end - begin)


def compare_one_host_with_two(folder, form, targets):
    one, two = (evaluations_per_hour(folder, form, count) for count in (1, 2))
    print(f"{form}: {one:.0f} evaluations an hour on one host, {two:.0f} on two")
    targets.hold(f"{form}, two hosts / one", two / one, low=1.6)


def compare_remote_with_local(folder, targets):
    """One job in turn on each form, always on the same core, after a round that warms them."""
    job = Job(read_source(FILE), load_hparams("tiny"), "42", "bubblewrap")
    os.environ["STEPJUDGE_HOME"] = str(new_home(folder))
    totals, outside = defaultdict(list), defaultdict(list)
    with ExitStack() as stack:
        urls = {"local": []} | {form: start_hosts(stack, folder, form, 1) for form in FORMS}
        hosts = {form: choose_evaluator(urls[form], "auto", print).hosts()[0] for form in urls}
        stack.enter_context(hosts["local"].starting_ahead())
        for turn in range(args.runs + 1):
            for form in np.roll(list(hosts), turn):
                with pinned(CORES[form != "local"]):
                    start = time.perf_counter()
                    verdict = hosts[form].evaluate(secrets.token_hex(16), job, lambda phase: None)
                    took = time.perf_counter() - start
                if not verdict.success:
                    sys.exit(f"{form}: {verdict.error}")
                if turn:
                    totals[form].append(took)
                    outside[form].append(took - sum(verdict.diagnostics.phases.values()))
    for form, times in totals.items():
        spread = f"{median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"
        print(f"{form}: {spread}, {1000 * median(outside[form]):.0f} ms outside the judge's phases")
    for form in FORMS:
        ratios = [there / here for there, here in zip(totals[form], totals["local"], strict=True)]
        targets.hold(f"{form} / local (± {error_of_median(ratios):.3f})", median(ratios), high=1.05)


os.environ |= {"EVAL_AUTH_TOKEN": secrets.token_hex(16), "OPENBLAS_NUM_THREADS": "1"}
with fresh_home() as folder:
    targets = Targets()
    if args.only in (None, "dispatch"):
        compare_remote_with_local(folder, targets)
    for form in FORMS:
        if args.only in (None, form):
            compare_one_host_with_two(folder, form, targets)
targets.exit()
