"""How near honest files come to the limits, and how far past them faulty files land.

    python benchmarks/tolerances.py [--seeds 10] [--dtype bfloat16] [--every-file] [--only savings]

The files are those of tests/submissions, each judged and audited through the real pipeline on one
core. The exit status is 1 if a file is misjudged, or if an honest value is above half its limit.
"""

import argparse
import re
import sys
import time
from collections import Counter, defaultdict

from judging import judge_all

from stepjudge.judge.calibrate import share_of_limit
from tests.submissions.audited import BESIDE_SAVINGS, SAVINGS
from tests.submissions.corpus import BF16, BOTH, FAULTY, HONEST

TARGET = 0.5
CHECKS = ("update", "steps", "tensor", "copies", "logits", "loss", "audit")
NOISIEST = "tp-sharded-logits"


def has_turn(case, index):
    """Every layout costs a reference and a calibration run for each seed, so they take turns."""
    if case.name == NOISIEST:
        return True
    if case.name == "compiled" or case.layout.ranks > 2:
        return index % 10 == 0
    layouts = list(dict.fromkeys(case.layout for case in HONEST if case.layout.ranks <= 2))
    return index % len(layouts) == layouts.index(case.layout)


def print_row(first, check, last=""):
    share = f"{share_of_limit(check):.3g}" if check.limit else "-"
    print(f"  {first:32}{check.value:>10.3g}{check.limit:>10.3g}{share:>10}  {last}")


def print_heading(first, last):
    print(f"  {first:32}{'value':>10}{'limit':>10}{'share':>10}  {last}")


def report_honest(runs):
    rejected = [run for run in runs if not (run.verdict.success and run.audit.check.passed)]
    seeds = len({run.seed for run in runs})
    print(f"  Honest runs: {len(runs)}, on {seeds} seeds. Rejected: {len(rejected)}.")
    for run in rejected:
        print(f"  {run.case.name}, seed {run.seed}: {run.verdict.error or run.audit.check}")
    by_count = defaultdict(list)
    for name, count in Counter(run.case.name for run in runs).items():
        by_count[count].append(name)
    for count, names in sorted(by_count.items(), reverse=True):
        print(f"  On {count} of the seeds: {', '.join(names)}.")
    print_heading("worst honest", "file")
    worst = 0
    for name in CHECKS:
        found = [(c, run) for run in runs for c in run.checks if c.name == name]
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
    print_heading("faulty file", "quick check furthest past its limit, and the audit")
    for run in runs:
        if failed := [check for check in run.verdict.diagnostics.checks if not check.passed]:
            check = max(failed, key=lambda check: check.limit and share_of_limit(check))
            audit = f", {run.audit.check.value:.3g}" if run.audit else ""
            print_row(run.case.name, check, check.name + audit)
    return not misjudged


def report_savings(runs):
    print(f"  {'audit / limit':32}{'saved':>8}{'least':>8}{'most':>8}  quick checks, named rightly")
    passed = True
    for case in SAVINGS:
        own = [run for run in runs if run.case is case]
        values = [run.audit.check.value for run in own]
        quick = sum(run.verdict.success for run in own)
        wrong = [run for run in own if not names_rightly(run)]
        figures = f"{case.saved:>8.2%}{min(values):>8.2f}{max(values):>8.2f}"
        named = f", {len(own) - len(wrong)}" * bool(case.says)
        print(f"  {case.name:32}{figures}  pass on {quick} of {len(own)}{named}")
        for run in wrong:
            print(f"    Seed {run.seed}: {' '.join(run.audit.audit.findings)}")
        passed &= min(values) > 1 and not wrong
    return passed


def names_rightly(run):
    case, audit = run.case, run.audit
    right_step = not case.step or audit.check.subject == f"step {case.step}"
    return right_step and re.search(case.says or "", " ".join(audit.audit.findings))


def corpus(dtype, seeds, every_file):
    honest = [
        (case, str(index))
        for index in range(seeds)
        for case in HONEST
        if dtype in case.dtypes and (every_file or has_turn(case, index))
    ]
    faulty = [(case, "0") for case in FAULTY if dtype in case.dtypes]
    runs = list(judge_all(honest + faulty, dtype))
    print(f"\n{dtype}, on hparams/small.json")
    passed = report_honest([run for run in runs if not run.case.code])
    return passed & report_faulty([run for run in runs if run.case.code])


def savings(seeds):
    plan = [(case, str(index)) for index in range(seeds) for case in (*BESIDE_SAVINGS, *SAVINGS)]
    runs = list(judge_all(plan, BF16))
    print("\nSmall savings, on hparams/cpu-bf16.json")
    return report_honest([run for run in runs if not run.case.code]) & report_savings(runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10, help="the small savings get half as many")
    parser.add_argument("--dtype", choices=BOTH, help="one dtype instead of both")
    parser.add_argument(
        "--every-file", action="store_true", help="judge every honest file on every seed"
    )
    parser.add_argument("--only", choices=("corpus", "savings"))
    args = parser.parse_args()
    if args.seeds < 1:
        parser.error("--seeds must be at least 1")

    start, passed = time.monotonic(), True
    sys.stdout.reconfigure(line_buffering=True)
    if not args.every_file and args.only != "savings":
        print("To save time, files take turns over the seeds. --every-file turns that off.")
    for dtype in [args.dtype] if args.dtype else BOTH:
        if args.only != "savings":
            passed &= corpus(dtype, args.seeds, args.every_file)
        if args.only != "corpus" and dtype == BF16:
            passed &= savings(-(-args.seeds // 2))
    print(f"\n{'Passed' if passed else 'Failed'}, in {time.monotonic() - start:.0f} s.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
