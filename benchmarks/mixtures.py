"""What routing does to the limits on `cpu-moe`, on one rank.

    python benchmarks/mixtures.py [flips] [ties] [savings]

`stepjudge calibrate` has the margins of the faults that any model can have.
"""

import argparse
import copy
import sys
from contextlib import ExitStack

import torch
from harness import Targets, fresh_home
from judging import judge_all, note

from stepjudge.benchmark.model import build_model, measure_scales
from stepjudge.judge.benchmark_limits import benchmark_limits
from stepjudge.judge.calibrate import share_of_limit
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.verify import limits
from stepjudge.judge.verify.checks import check_training
from stepjudge.judge.verify.measure import measure
from stepjudge.judge.verify.reader import Result
from stepjudge.judge.verify.reference import Trainer, TrustedRuns
from stepjudge.protocol.messages import Recipe
from stepjudge.ranks.trusted.variations import split_matmuls
from tests.submissions.corpus import BF16, FP32, Case
from tests.support import STARTERS, hparams, model_for

SHORT = {"benchmark_batch_size": 4, "benchmark_sequence_length": 128}
SAVINGS = {
    "honest": ("Experts", {}),
    "experts not trained": ("UntrainedExperts", {}),
    "capacity factor 2": ("Capacity", {"factor": 2}),
    "half the tokens, always": ("FewerExpertGradients", {"nth": 2}),
    "half the tokens, last 5 steps": ("FewerExpertGradients", {"nth": 2, "at": [*range(16, 21)]}),
    "half the tokens, last step": ("FewerExpertGradients", {"nth": 2, "at": [20]}),
}


def prepared(dtype, name="cpu-moe", **changes):
    benchmark = hparams(name, dtype=dtype, link="unthrottled", docker={"num_gpus": 1}, **changes)
    return PreparedBenchmark.of(benchmark, "bubblewrap", note)


@torch.no_grad()
def flips(targets):
    """Two honest forward passes with the same weights: one splits its matmuls in four."""

    def routes(model, rows):
        found = []
        for layer in model.model.layers:
            layer.mlp.experts.register_forward_pre_hook(lambda _, given: found.append(given[1]))
        model(rows[:, :-1], logits_to_keep=1)
        return torch.cat(found).sort().values

    for dtype in (FP32, BF16):
        benchmark = prepared(dtype)
        where = benchmark.task, benchmark.assets.model, torch.device("cpu")
        model = build_model(*where, 0, measure_scales(*where))
        split_matmuls(other := copy.deepcopy(model), 4)
        rows = torch.tensor(benchmark.batches("0", 1)[0, :5]).flatten(0, 1)
        flipped = (routes(model, rows) != routes(other, rows)).any(1)
        print(f"{dtype}: {flipped.sum()} of {len(flipped):,} choices of experts differ")


def ties(targets):
    """Honest runs in fp32 that break their ties the other way. A small model shows more seeds."""
    tied(targets, prepared(FP32, "tiny", **SHORT, **model_for(STARTERS / "train_ep.py")), 150)
    tied(targets, prepared(FP32), 8)


def tied(targets, benchmark, seeds):
    with ExitStack() as stack:
        trainer = Trainer(benchmark, stack)
        layout = (hello := trainer.started[1]).layout
        for seed in map(str, range(seeds)):
            trusted = TrustedRuns(trainer, hello, seed, 1)
            result = Result.of(trusted.run(Recipe(adamw="foreach", ties="other")))
            errors = measure(result, trusted.reference, trusted.sample, trusted.hparams)
            floors = limits.floors(0, layout, FP32)
            allowed = benchmark_limits(trusted, audit=False)
            over, within = (
                max(map(share_of_limit, check_training(errors, own, layout)))
                for own in (floors, allowed)
            )
            print(f"seed {seed}: {over:.3g} times a floor; update's limit is {allowed.update:.3g}")
            targets.hold("worst check / its limit", within, high=1)


def savings(targets):
    """Work that is left out of the experts alone, in bf16."""
    cases = [
        Case(name, f"mixtures.{loop}", options, benchmark="cpu-moe")
        for name, (loop, options) in SAVINGS.items()
    ]
    for run in judge_all([(case, "42") for case in cases], BF16):
        checks = [check for check in run.checks if check.limit]
        print(f"{run.case.name}:", *(f"{c.name} {share_of_limit(c):.2f}" for c in checks))
        sys.stdout.flush()


PARTS = {part.__name__: part for part in (flips, ties, savings)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
held = Targets()
with fresh_home():
    for name in parser.parse_args().parts or PARTS:
        PARTS[name](held)
held.exit()
