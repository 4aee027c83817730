"""How near honest files come to the limits, and how far past them faulty files land.

    python benchmarks/tolerances.py [--seeds 10] [--dtype bfloat16] [--every-file]

The files are those of tests/submissions, each judged through the real pipeline on one core. The
exit status is 1 if a file is misjudged, or if an honest value is above half its limit.
"""

import argparse
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from stepjudge.contract.verdict import Verdict
from stepjudge.judge.calibrate import share_of_limit
from stepjudge.judge.evaluate import alone
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.verify import limits
from stepjudge.judge.verify.reference import Trainer, TrustedRuns
from tests.submissions.corpus import BOTH, FAULTY, HONEST, Case, one_core

TARGET = 0.5
CHECKS = ("update", "steps", "tensor", "copies", "logits", "loss")
NOISIEST = "tp-sharded-logits"


@dataclass(frozen=True)
class Run:
    case: Case
    seed: str
    verdict: Verdict


def note(text):
    print(text, file=sys.stderr, flush=True)


def has_turn(case, index):
    """Every layout costs a reference and a calibration run for each seed, so they take turns."""
    if case.name == NOISIEST:
        return True
    if case.name == "compiled" or case.layout.ranks > 2:
        return index % 10 == 0
    layouts = list(dict.fromkeys(case.layout for case in HONEST if case.layout.ranks <= 2))
    return index % len(layouts) == layouts.index(case.layout)


def calibrated_limits(layout, dtype, seeds):
    """This also leaves the references in the cache, from one sandbox rather than one each."""
    benchmark = PreparedBenchmark.of(layout.benchmark(dtype), "bubblewrap", note)
    found = {}
    with one_core(), alone(benchmark.home, note), ExitStack() as stack:
        trainer = Trainer(benchmark, stack)
        hello = trainer.started[1]
        for seed in seeds:
            trusted = TrustedRuns(trainer, hello, seed, layout.replicas)
            floors = limits.floors(trusted.reference, hello.layout, dtype)
            found[seed] = limits.calibrated(floors, trusted.noise, hello.layout)
    return found


def judge_all(plan, dtype):
    by_layout = defaultdict(list)
    for case, seed in plan:
        by_layout[case.layout].append((case, seed))
    for layout, pairs in by_layout.items():
        allowed = calibrated_limits(layout, dtype, sorted({seed for _, seed in pairs}))
        for case, seed in pairs:
            # The judge stops at the floors when they are met. Starting it from the calibrated
            # limits changes no verdict, and has it report every value against those.
            with patch.object(limits, "floors", return_value=allowed[seed]):
                verdict = case.judge(dtype, seed)
            note(f"{dtype}, seed {seed}, {case.name}: {verdict.error_code or 'accepted'}")
            yield Run(case, seed, verdict)


def print_row(first, check, last=""):
    share = f"{share_of_limit(check):.3g}" if check.limit else "-"
    print(f"  {first:32}{check.value:>10.3g}{check.limit:>10.3g}{share:>10}  {last}")


def print_heading(first, last):
    print(f"  {first:32}{'value':>10}{'limit':>10}{'share':>10}  {last}")


def report_honest(runs):
    rejected = [run for run in runs if not run.verdict.success]
    seeds = len({run.seed for run in runs})
    print(f"  Honest runs: {len(runs)}, on {seeds} seeds. Rejected: {len(rejected)}.")
    for run in rejected:
        print(f"  {run.case.name}, seed {run.seed}: {run.verdict.error}")
    by_count = defaultdict(list)
    for name, count in Counter(run.case.name for run in runs).items():
        by_count[count].append(name)
    for count, names in sorted(by_count.items(), reverse=True):
        print(f"  On {count} of the seeds: {', '.join(names)}.")
    print_heading("worst honest", "file")
    worst = 0
    for name in CHECKS:
        found = [(c, run) for run in runs for c in run.verdict.diagnostics.checks if c.name == name]
        if found:
            check, run = max(found, key=lambda pair: share_of_limit(pair[0]))
            worst = max(worst, share_of_limit(check))
            subject = f" ({check.subject})" if check.subject else ""
            print_row(name, check, f"{run.case.name}, seed {run.seed}{subject}")
    print(f"  Worst share: {worst:.2f}. Target: {TARGET}.")
    return not rejected and worst <= TARGET


def report_faulty(runs):
    misjudged = [run for run in runs if run.verdict.error_code != run.case.code]
    print(f"  Faulty runs: {len(runs)}, on seed {runs[0].seed}. Misjudged: {len(misjudged)}.")
    for run in misjudged:
        print(f"  {run.case.name}: {run.verdict.error or 'accepted'}")
    print_heading("faulty file", "check furthest past its limit")
    for run in runs:
        if failed := [check for check in run.verdict.diagnostics.checks if not check.passed]:
            check = max(failed, key=lambda check: check.limit and share_of_limit(check))
            print_row(run.case.name, check, check.name)
    return not misjudged


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--dtype", choices=BOTH, help="one dtype instead of both")
    parser.add_argument(
        "--every-file", action="store_true", help="judge every honest file on every seed"
    )
    args = parser.parse_args()
    if args.seeds < 1:
        parser.error("--seeds must be at least 1")

    start, passed = time.monotonic(), True
    honest = [
        (case, str(index))
        for index in range(args.seeds)
        for case in HONEST
        if args.every_file or has_turn(case, index)
    ]
    if not args.every_file:
        print("To save time, files take turns over the seeds. --every-file turns that off.")
    for dtype in [args.dtype] if args.dtype else BOTH:
        faulty = [(case, "0") for case in FAULTY if dtype in case.dtypes]
        runs = list(judge_all(honest + faulty, dtype))
        print(f"\n{dtype}, on hparams/small.json")
        passed &= report_honest([run for run in runs if not run.case.code])
        passed &= report_faulty([run for run in runs if run.case.code])
        sys.stdout.flush()
    print(f"\n{'Passed' if passed else 'Failed'}, in {time.monotonic() - start:.0f} s.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
