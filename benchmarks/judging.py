"""Judging and auditing many files of the corpus through the real pipeline, on one core.

Files that share a benchmark and a seed share one replay, which changes no figure.
"""

import sys
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from stepjudge.contract.verdict import Verdict
from stepjudge.judge import evaluate
from stepjudge.judge.audit.outcome import Outcome, outcome_of
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.verify import limits
from stepjudge.judge.verify.reader import assemble
from stepjudge.judge.verify.reference import Trainer, TrustedRuns
from tests.submissions.corpus import Case, one_core


@dataclass
class Run:
    case: Case
    seed: str
    verdict: Verdict
    """Of the quick checks alone."""
    audit: Outcome | None = None
    """A result that is not finite, or has the wrong token count, is not audited."""

    @property
    def checks(self):
        return [*self.verdict.diagnostics.checks, *([self.audit.check] if self.audit else [])]


def note(text):
    print(text, file=sys.stderr, flush=True)


def judge_all(plan, dtype):
    """`plan` has pairs of a case and a seed."""
    by_layout = defaultdict(lambda: defaultdict(list))
    for case, seed in plan:
        by_layout[case.layout][seed].append(case)
    for layout, by_seed in by_layout.items():
        benchmark = PreparedBenchmark.of(layout.benchmark(dtype), "bubblewrap", note)
        with ExitStack() as stack:
            trainer = Trainer(benchmark, stack)
            for seed, cases in by_seed.items():
                yield from _judge_seed(trainer, cases, seed)


def _judge_seed(trainer, cases, seed):
    hparams, runs, audited = trainer.benchmark.hparams, [], []
    with one_core(), ExitStack() as keep:
        hello = trainer.started[1]
        trusted = TrustedRuns(trainer, hello, seed, cases[0].layout.replicas, keep)
        floors = limits.floors(trusted.reference, hello.layout, hparams.dtype)
        allowed = limits.calibrated(floors, trusted.noise, hello.layout)

        def set_aside(sealed, plan, *_):
            audited.append((len(runs), weights := keep.enter_context(Buffer())))
            assemble(sealed, plan, hello.layout, hparams.dtype, weights)

        # The judge stops at the floors when they are met. Starting it from the calibrated limits
        # changes no verdict, and has it report every value against those.
        keep.enter_context(patch.object(limits, "floors", return_value=allowed))
        keep.enter_context(patch.object(evaluate, "_audit", set_aside))
        for case in cases:
            runs.append(Run(case, seed, case.judge(hparams.dtype, seed, "audit")))
        tally = trusted.replay([weights for _, weights in audited])
    for number, (index, _) in enumerate(audited, 1):
        runs[index].audit = outcome_of(tally, number, hello.layout, hparams.benchmark_batch_size)
    for run in runs:
        figure = f", audit {run.audit.check.value:.2f}" if run.audit else ""
        outcome = run.verdict.error_code or "passed the quick checks"
        note(f"{hparams.dtype}, seed {seed}, {run.case.name}: {outcome}{figure}")
    return runs
