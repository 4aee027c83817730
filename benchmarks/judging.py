"""Judging and auditing many files of the corpus through the real pipeline, on one core.

Files that share a benchmark and a seed share one replay, which changes no figure. As root, the
sandboxes import torch only once.
"""

import os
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
from stepjudge.judge.benchmark_limits import benchmark_limits
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.verify.reader import assemble
from stepjudge.judge.verify.reference import Trainer, TrustedRuns
from tests.preloaded import preloading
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
    with one_core(), preloading() as search_path, patch.dict(os.environ, PYTHONPATH=search_path):
        for layout, by_seed in by_layout.items():
            benchmark = PreparedBenchmark.of(layout.benchmark(dtype), "bubblewrap", note)
            with ExitStack() as stack:
                trainer = Trainer(benchmark, stack)
                for seed, cases in by_seed.items():
                    yield from _judge_seed(trainer, cases, seed)


def _judge_seed(trainer, cases, seed):
    hparams, runs, audited = trainer.benchmark.hparams, [], []
    with ExitStack() as keep:
        hello = trainer.started[1]
        trusted = TrustedRuns(trainer, hello, seed, cases[0].layout.replicas, keep)
        allowed = benchmark_limits(trusted, audit=True)

        def set_aside(sealed, plan, *_):
            audited.append((len(runs), weights := keep.enter_context(Buffer())))
            assemble(sealed, plan, hello.layout, hparams.dtype, weights)

        keep.enter_context(patch.object(evaluate, "_audit", set_aside))
        for case in cases:
            runs.append(Run(case, seed, case.judge(hparams.dtype, seed, "audit")))
        tally = trusted.replay([weights for _, weights in audited])
    for number, (index, _) in enumerate(audited):
        batch_size = hparams.benchmark_batch_size
        runs[index].audit = outcome_of(tally, number, hello.layout, allowed, batch_size)
    for run in runs:
        figure = f", audit {run.audit.check.value:.2f}" if run.audit else ""
        outcome = run.verdict.error_code or "passed the quick checks"
        note(f"{hparams.dtype}, seed {seed}, {run.case.name}: {outcome}{figure}")
    return runs
