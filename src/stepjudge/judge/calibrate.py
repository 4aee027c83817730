"""Proving a benchmark's tolerances: honest runs must pass them, and faulty runs must not."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from stepjudge.contract.limits import Limits
from stepjudge.contract.verdict import Check
from stepjudge.hparams.settings import Hparams
from stepjudge.judge.audit.outcome import outcome_of
from stepjudge.judge.benchmark_limits import proven_limits
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.phases import OnPhase
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.start import alone
from stepjudge.judge.verify.checks import check_crusades, check_training
from stepjudge.judge.verify.measure import measure
from stepjudge.judge.verify.reader import Result
from stepjudge.judge.verify.reference import Trainer, TrustedRuns
from stepjudge.protocol.messages import Recipe

_AUDITED_BYTES = 2 << 30
"""Runs share a replay while their weights fit in this."""


@dataclass(frozen=True)
class Run:
    variant: str
    honest: bool
    seed: str
    checks: list[Check]

    @property
    def decisive(self) -> Check:
        """The check that is nearest to its limit, or furthest past it."""
        return max(self.checks, key=share_of_limit)

    @property
    def misjudged(self) -> bool:
        return self.honest != self.decisive.passed


def share_of_limit(check: Check) -> float:
    """Over 1 if the check has failed."""
    value, limit = (check.limit, check.value) if check.at_least else (check.value, check.limit)
    return value / limit if limit else 0 if check.passed else math.inf


def variants(hparams: Hparams) -> dict[str, Recipe]:
    last = hparams.eval_steps - 1
    recipes = {
        "micro-batches of one": Recipe(micro_batch_rows=1, adamw="foreach"),
        "eager attention": Recipe(eager_attention=True),
        "matmuls split in two": Recipe(split_matmuls=2, adamw="loop"),
        "all of those": Recipe(
            micro_batch_rows=2, eager_attention=True, adamw="foreach", split_matmuls=8, ties="other"
        ),
        "middle step skipped": Recipe(fault="skip_step", fault_step=last // 2),
        "last step skipped": Recipe(fault="skip_step", fault_step=last),
        "last backward skipped": Recipe(fault="skip_backward", fault_step=last),
        "one row in 16 dropped": Recipe(fault="drop_row"),
        "sequences cut by an eighth": Recipe(fault="cut_sequences"),
        "one layer frozen": Recipe(fault="freeze_layer"),
        "one row in 16 dropped once": Recipe(fault="drop_row", fault_step=last),
    }
    if hparams.dtype == "bfloat16":  # Only the audit is sure to see it there.
        recipes["one row in 16 dropped in mid-run"] = Recipe(fault="drop_row", fault_step=last // 2)
    return recipes


def calibrate(
    benchmark: PreparedBenchmark, seeds: Sequence[str], replicas: int, announce: OnPhase
) -> Iterator[Run]:
    """Every variant runs in the trusted trainer, so it fits wherever the reference does."""
    with alone(benchmark.home, announce), ExitStack() as stack:
        announce("start")
        trainer = Trainer(benchmark, stack)
        hello = trainer.started[1]
        for seed in seeds:
            announce(f"seed {seed}: limits and reference")
            with ExitStack() as keep:
                trusted = TrustedRuns(trainer, hello, seed, replicas, keep)
                allowed = proven_limits(trusted, replicas, len(seeds))
                recipes = list(variants(benchmark.hparams).items())
                size = max(1, _AUDITED_BYTES // trusted.model_bytes)
                for first in range(0, len(recipes), size):
                    group = dict(recipes[first : first + size])
                    yield from _try(group, trusted, allowed, seed, announce)


def _try(
    recipes: dict[str, Recipe],
    trusted: TrustedRuns,
    allowed: Limits,
    seed: str,
    announce: OnPhase,
) -> Iterator[Run]:
    """Train each, and audit them all in one replay."""
    hparams, layout = trusted.hparams, trusted.sample.layout
    runs = []
    with ExitStack() as stack:
        weights = [stack.enter_context(Buffer()) for _ in recipes]
        for (name, recipe), whole in zip(recipes.items(), weights, strict=True):
            announce(f"seed {seed}: {name}")
            result = Result.of(trusted.run(recipe, [whole]))
            errors = measure(result, trusted.reference, trusted.sample, hparams)
            checks = check_training(errors, allowed, layout)
            checks += check_crusades(errors, hparams.verification)
            runs.append(Run(name, recipe.fault is None, seed, checks))
        announce(f"seed {seed}: audit")
        tally = trusted.replay(weights)
    for number, run in enumerate(runs):
        outcome = outcome_of(tally, number, layout, allowed, hparams.benchmark_batch_size)
        run.checks.append(outcome.check)
        yield run
