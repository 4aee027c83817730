"""The audit's cost, and the margins on other models.

    python benchmarks/audit.py [cost] [wide] [tied] [pretrained]

The last part downloads SmolLM2-135M. benchmarks/tolerances.py has the margins of the whole corpus.
"""

import argparse
import time
from contextlib import ExitStack
from dataclasses import replace
from statistics import median

from harness import Targets, fresh_home
from judging import judge_all, note
from tolerances import TARGETS, WIDEST

from stepjudge.hparams.file import parse_hparams
from stepjudge.hparams.starters import with_optimizer
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.calibrate import share_of_limit
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.verify.reference import Trainer, TrustedRuns
from stepjudge.protocol.messages import Recipe
from tests.submissions.audited import SHORTCUTS
from tests.submissions.corpus import BF16, CASES, Case
from tests.support import failed_checks, hparams, judge

WIDE = hparams(
    "cpu-deep",
    docker={"num_gpus": 1, "memory_limit": "16g"},
    benchmark_model_config={
        "hidden_size": 1024,
        "intermediate_size": 5376,
        "num_attention_heads": 8,
        "num_key_value_heads": 1,
        "initializer_range": 0.0375,
    },
    optimizer={"lr": 3.5e-4, "weight_decay": 0.029},
    benchmark_batch_size=4,
    link="unthrottled",
    eval_timeout=3600,
)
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
    """The replay beside the reference, in one sandbox."""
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
            targets.hold(f"The audit / the reference, at dp {replicas}", median(ratios), high=3)


def wide(targets):
    """`cpu-deep` at a width of 1,024, with the noisiest honest file."""
    text = with_optimizer(CASES["int8-activations"].text, WIDE.optimizer)
    verdict = judge(text, WIDE, mode="audit")
    print(f"With {verdict.diagnostics.parameters:,} parameters: {verdict.error or 'accepted'}")
    hold_honest(targets, verdict.diagnostics.checks)


def tied(targets):
    """`cpu-deep` with tied embeddings."""
    shortcuts = [case for case in SHORTCUTS if "halfway" in case.name]
    cases = [CASES["int8-activations"], *shortcuts]
    plan = [(replace(case, benchmark="cpu-deep", tied=True), "0") for case in cases]
    honest, *others = judge_all(plan, BF16)
    hold_honest(targets, honest.checks)
    for run in others:
        worst = max(map(share_of_limit, run.checks))
        targets.hold(f"{run.case.name}, worst check / its limit", worst, low=1)


def hold_honest(targets, checks):
    named = {check.name: check for check in checks}
    for name, most in WIDEST.items():
        targets.hold(f"The limit for {name}", named[name].limit, high=most)
    for name, target in TARGETS.items():
        targets.hold(f"{name} / its limit", share_of_limit(named[name]), high=target)


def pretrained(targets):
    """Honest files and an approximation, on weights that have been trained."""
    benchmark = parse_hparams(PRETRAINED, "pretrained")
    honest = [CASES[name] for name in ("eager-attention", "int8-gradients", "fp8-gradients")]
    for case in [*honest, Case("likely-words", "approximations.LikelyWords")]:
        verdict = judge(case.text, benchmark, mode="audit")
        if verdict.exit_code > 1:
            print(f"  {verdict.error}")
            return
        checks = {check.name: check for check in verdict.diagnostics.checks}
        limits = ", ".join(f"{name} ≤ {checks[name].limit:.3g}" for name in ("update", "steps"))
        print(f"  {case.name}, with {limits}, fails {failed_checks(verdict) or 'no check'}")
        bound = {"high": TARGETS["audit"]} if case in honest else {"low": 1}
        targets.hold("    audit / limit", checks["audit"].value, **bound)


PARTS = {part.__name__: part for part in (cost, wide, tied, pretrained)}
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
