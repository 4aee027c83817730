"""The audit's cost, its margins on a larger model, and a search for the most that passes it.

    python benchmarks/audit.py [cost] [scale] [search] [pretrained]

The last part downloads SmolLM2-135M, and the others run on `cpu-bf16`. benchmarks/tolerances.py has
the margins of the whole corpus.
"""

import argparse
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from statistics import median

from harness import Targets, fresh_home
from judging import judge_all, note

from stepjudge.hparams.file import parse_hparams
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.verify.reference import Trainer, TrustedRuns
from stepjudge.protocol.messages import Recipe
from tests.submissions.audited import BESIDE_SAVINGS, FAMILIES, SAVINGS, WITHIN_ROUNDING, spread_out
from tests.submissions.corpus import BF16, CASES, Case
from tests.support import failed_checks, hparams, judge

TENFOLD = (("hidden_size", 384), ("intermediate_size", 1536), ("num_hidden_layers", 6))
DECAYS, LADDER = (0, 0.4, 0.7, 1), (0.003, 0.002, 0.001)
PRETRAINED = {
    "device": "cpu",
    "dtype": BF16,
    "link": "unthrottled",
    "benchmark_model_name": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "benchmark_model_init": "pretrained",
    "benchmark_dataset_name": "python-docs",
    "benchmark_batch_size": 8,
    "benchmark_sequence_length": 64,
    "eval_steps": 10,
    "docker": {"num_gpus": 1},
}


def cost(targets):
    """The control run and the replay together, beside the reference, in one sandbox."""
    benchmark = PreparedBenchmark.of(hparams("cpu-bf16"), "bubblewrap", note)
    with ExitStack() as stack:
        trainer = Trainer(benchmark, stack)
        for replicas in (1, 4):
            ratios = []
            for seed in "012":
                trusted = TrustedRuns(trainer, trainer.started[1], seed, replicas, stack)
                trusted.run(Recipe(), [weights := stack.enter_context(Buffer())])
                start = time.perf_counter()
                assert trusted.reference
                middle = time.perf_counter()
                trusted.replay([weights])
                ratios.append((time.perf_counter() - middle) / (middle - start))
            targets.hold(f"The audit / the reference, at dp {replicas}", median(ratios), high=4)


def scale(targets):
    honest = BESIDE_SAVINGS[:3]
    savings = [case for case in SAVINGS if case.says or case.name.startswith("merged")]
    cases = [*honest, *savings, *WITHIN_ROUNDING]
    runs = list(judge_all([(replace(case, model=TENFOLD), "0") for case in cases], BF16))
    print(f"With {runs[0].verdict.diagnostics.parameters:,} parameters, audit / limit:")
    values = {run.case.name: run.audit.check.value for run in runs}
    for name, value in values.items():
        print(f"  {name:32}{value:>8.2f}")
    targets.hold("Worst honest", max(values[case.name] for case in honest), high=0.5)
    targets.hold("Weakest saving", min(values[case.name] for case in savings), low=1)


def search(targets):
    """Every family and schedule, down the ladder until one passes. The audit is the oracle."""
    for saved in LADDER:
        cases = [spread_out(family, saved, decay) for family, decay in product(FAMILIES, DECAYS)]
        runs = list(judge_all([(case, "0") for case in cases], BF16))
        for run in runs:
            print(f"  {run.case.name:32}{saved:>8.1%}{run.audit.check.value:>8.2f}")
        if passed := [run.case for run in runs if all(check.passed for check in run.checks)]:
            break
    print(f"The most that passes: {', '.join(case.name for case in passed) or 'none of these'}")
    targets.hold("Saved by leaving tokens out, %", 100 * saved * bool(passed), high=0.29)
    runs = list(judge_all([(case, "0") for case in WITHIN_ROUNDING], BF16))
    for run in runs:
        print(f"  {run.case.name:32}{run.case.saved:>8.1%}{run.audit.check.value:>8.2f}")
    savings = [run.case.saved for run in runs if all(check.passed for check in run.checks)]
    targets.hold("Saved by approximating, %", 100 * max(savings, default=0), high=0.29)


def pretrained(targets):
    """Honest files and an approximation, on weights that have been trained."""
    benchmark = parse_hparams(PRETRAINED, "pretrained")
    honest = [CASES[name] for name in ("eager-attention", "int8-gradients", "fp8-gradients")]
    for case in [*honest, Case("likely-words", "approximations.LikelyWords")]:
        verdict = judge(case.text, benchmark, mode="audit")
        checks = {check.name: check for check in verdict.diagnostics.checks}
        limits = ", ".join(f"{name} ≤ {checks[name].limit:.3g}" for name in ("update", "steps"))
        print(f"  {case.name}, with {limits}, fails {failed_checks(verdict) or 'no check'}")
        bound = {"high": 0.5} if case in honest else {"low": 1}
        targets.hold("    audit / limit", checks["audit"].value, **bound)


PARTS = {"cost": cost, "scale": scale, "search": search, "pretrained": pretrained}
parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
chosen = parser.parse_args().parts or list(PARTS)
if unknown := set(chosen) - set(PARTS):
    parser.error(f"there is no part named {unknown.pop()}")
targets = Targets()
for part in chosen:
    with fresh_home():
        PARTS[part](targets)
targets.exit()
