"""How near honest files come to the limits, and how far past them faulty files land.

    python benchmarks/tolerances.py [honest] [faulty] [savings] [search] [--hparams cpu-deep]

The files are those of tests/submissions, each judged and audited through the real pipeline on one
core. The exit status is 1 if a file is misjudged, or if an honest value is too near its limit.
"""

import argparse
import re
import sys
import time
from collections import Counter, defaultdict
from dataclasses import replace

from judging import judge_all

from stepjudge.judge.calibrate import share_of_limit
from tests.submissions.audited import SAVINGS, SEARCH, SHORTCUTS
from tests.submissions.corpus import BF16, BOTH, FAULTY, HONEST

WIDEST = {"update": 0.2, "steps": 0.1}
# The audit counts flips, which vary little. Its limit for them is the noise plus a fixed room.
TARGETS = dict.fromkeys(("update", "steps", "tensor", "copies", "logits", "loss"), 0.5)
TARGETS["audit"] = 0.9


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
    passed = not rejected
    for name, target in TARGETS.items():
        found = [(c, run) for run in runs for c in run.checks if c.name == name]
        if found:
            check, run = max(found, key=lambda pair: share_of_limit(pair[0]))
            passed &= (met := share_of_limit(check) <= target)
            subject = f" ({check.subject})" if check.subject else ""
            missed = "" if met else f", over the target of {target}"
            print_row(name, check, f"{run.case.name}, seed {run.seed}{subject}{missed}")
    for name, most in WIDEST.items():
        limits = [c.limit for run in runs for c in run.checks if c.name == name]
        print(f"  Limits for {name}: {min(limits):.3g} to {max(limits):.3g}. Target: {most}.")
        passed &= max(limits) <= most
    return passed


def report_faulty(runs):
    print(f"  {'least value / limit':36}{'saved':>8}{'audit':>8}{'quick':>8}")
    passed = True
    for name in dict.fromkeys(run.case.name for run in runs):
        own = [run for run in runs if run.case.name == name]
        audit = min((run.audit.check.value for run in own if run.audit), default=0)
        worst = [max(run.verdict.diagnostics.checks, key=share_of_limit) for run in own]
        quick = min(worst, key=share_of_limit)
        saved = f"{saved:.2%}" if (saved := getattr(own[0].case, "saved", 0)) else ""
        accepted = sum(all(check.passed for check in run.checks) for run in own)
        figures = f"{saved:>8}{audit:>8.2f}{share_of_limit(quick):>8.2f} {quick.name}"
        print(f"  {name:36}{figures}{f'  ACCEPTED on {accepted}' * bool(accepted)}")
        passed &= not accepted
    return passed


PARTS = {"honest": HONEST, "faulty": FAULTY, "savings": [*SAVINGS, *SHORTCUTS], "search": SEARCH}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--hparams", default="cpu-deep", help="a bundled benchmark")
    parser.add_argument("--dtype", choices=BOTH, default=BF16)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--files", default="", metavar="PATTERN", help="only those of such names")
    args = parser.parse_args()

    start, passed = time.monotonic(), True
    sys.stdout.reconfigure(line_buffering=True)
    for part in args.parts:
        cases = [
            replace(case, benchmark=args.hparams)
            for case in PARTS[part]
            if args.dtype in case.dtypes and re.search(args.files, case.name)
        ]
        plan = [(case, str(seed)) for seed in range(args.seeds) for case in cases]
        runs = list(judge_all(plan, args.dtype))
        print(f"\n{part}, on {args.hparams} in {args.dtype}")
        passed &= (report_honest if part == "honest" else report_faulty)(runs)
    print(f"\n{'Passed' if passed else 'Failed'}, in {time.monotonic() - start:.0f} s.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
