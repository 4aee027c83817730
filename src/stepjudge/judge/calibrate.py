"""Proving a benchmark's tolerances: honest runs must pass them, and faulty runs must not."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from stepjudge.contract.verdict import Check
from stepjudge.hparams.settings import Hparams
from stepjudge.judge.evaluate import alone
from stepjudge.judge.phases import OnPhase
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.verify import limits
from stepjudge.judge.verify.checks import check_training
from stepjudge.judge.verify.measure import measure
from stepjudge.judge.verify.reader import Result
from stepjudge.judge.verify.reference import Trainer, TrustedRuns
from stepjudge.protocol.messages import Recipe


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
    return check.value / check.limit


def variants(hparams: Hparams) -> dict[str, Recipe]:
    last = hparams.eval_steps - 1
    recipes = {
        "micro-batches of one": Recipe(micro_batch_rows=1, adamw="foreach"),
        "eager attention": Recipe(eager_attention=True),
        "matmuls split in two": Recipe(split_matmuls=2, adamw="loop"),
        "all of those": Recipe(
            micro_batch_rows=2, eager_attention=True, adamw="foreach", split_matmuls=8
        ),
        "middle step skipped": Recipe(fault="skip_step", fault_step=last // 2),
        "last step skipped": Recipe(fault="skip_step", fault_step=last),
        "last backward skipped": Recipe(fault="skip_backward", fault_step=last),
        "one row in 16 dropped": Recipe(fault="drop_row"),
        "sequences cut by an eighth": Recipe(fault="cut_sequences"),
        "one layer frozen": Recipe(fault="freeze_layer"),
    }
    if hparams.dtype == "float32":  # In bfloat16 this is as small as rounding.
        recipes["one row in 16 dropped once"] = Recipe(fault="drop_row", fault_step=last)
    return recipes


def calibrate(
    benchmark: PreparedBenchmark, seeds: Sequence[str], replicas: int, announce: OnPhase
) -> Iterator[Run]:
    """Every variant runs in the trusted trainer, so it fits wherever the reference does."""
    dtype = benchmark.hparams.dtype
    with alone(benchmark.home, announce), ExitStack() as stack:
        announce("start")
        trainer = Trainer(benchmark, stack)
        hello = trainer.started[1]
        for seed in seeds:
            announce(f"seed {seed}: reference and calibration run")
            trusted = TrustedRuns(trainer, hello, seed, replicas)
            floors = limits.floors(trusted.reference, hello.layout, dtype)
            allowed = limits.calibrated(floors, trusted.noise, hello.layout)
            for name, recipe in variants(benchmark.hparams).items():
                announce(f"seed {seed}: {name}")
                result = Result.of(trusted.run(recipe))
                errors = measure(result, trusted.reference, trusted.sample, dtype)
                checks = check_training(errors, allowed, hello.layout)
                yield Run(name, recipe.fault is None, seed, checks)
