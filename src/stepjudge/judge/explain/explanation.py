"""`run --explain`: tracing a rejected file beside the reference, in runs that decide nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import numpy as np

from stepjudge import paths
from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.contract.job import Job
from stepjudge.contract.text import one_line
from stepjudge.contract.verdict import Explanation, Verdict
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.explain.baseline import Baseline, place_trusted
from stepjudge.judge.explain.departure import Comparison, outermost
from stepjudge.judge.explain.differences import differences
from stepjudge.judge.explain.placing import place
from stepjudge.judge.explain.reading import RankTrace, module_names, read_trace
from stepjudge.judge.handover import list_names
from stepjudge.judge.journal.reading import Journals
from stepjudge.judge.phases import Phases
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.session import Deadline, Session
from stepjudge.judge.submission_run import SubmissionRun
from stepjudge.judge.verify.measure import ROUNDING
from stepjudge.judge.verify.reference import CALIBRATION, REFERENCE, Trainer, TrustedRuns
from stepjudge.protocol.messages import Done, InstallHooks, Layout, Trace
from stepjudge.protocol.trace import Kind
from stepjudge.sandbox.choose import choose_link
from stepjudge.static_check.strategy import Strategy

Lock = Callable[[Path], AbstractContextManager[object]]

_NOT_THE_MATHS = ("tokens", "min_mfu", "max_mfu")


def explain(job: Job, verdict: Verdict, phase: Phases, alone: Lock) -> Explanation:
    """It never raises, since the verdict stands whatever happens here."""
    failed = {check.name for check in verdict.diagnostics.checks if not check.passed}
    if verdict.success:
        hint = " In bfloat16 a small bug can pass: try float32." * (job.hparams.dtype != "float32")
        return Explanation(unseen=[f"The file was accepted, so nothing was traced.{hint}"])
    if not failed.difference(_NOT_THE_MATHS):
        return Explanation(unseen=["Nothing was traced, since no value was found to be wrong."])
    try:
        with alone(paths.home()), phase("explanation"), np.errstate(all="ignore"):
            return _in_words(_compare(job, verdict), job, verdict)
    except Exception as error:
        reason = error.message if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
        return Explanation(unseen=[f"The traced runs failed: {one_line(reason, 500)}"])


def _compare(job: Job, verdict: Verdict) -> Comparison:
    hparams, strategy = job.hparams, Strategy(**verdict.diagnostics.strategy)
    benchmark = PreparedBenchmark.of(hparams, job.sandbox, lambda notice: None)
    rows = strategy.dp_size * hparams.benchmark_batch_size
    length = hparams.benchmark_sequence_length - 1
    with ExitStack() as stack:
        trainer = Trainer(benchmark, stack)
        session, hello = trainer.started
        trusted = TrustedRuns(trainer, hello, job.seed, strategy.dp_size)
        tokens = hparams.eval_steps * rows * length
        command = Trace(inside_layers=_fits_in_full(hello.layout, tokens))
        runs = []
        for recipe in (REFERENCE, CALIBRATION):
            traces = _start_tracing(session, command, stack)
            trusted.run(recipe)
            names = module_names(traces[0])
            runs.append(place_trusted(_read(traces, names), rows, length))
    steps = min(map(len, runs))
    baseline = Baseline.of(runs[0][:steps], rows, length)
    own = _read(_trace_file(job, strategy, benchmark, command), names)
    placed = place(own, baseline, Deadline(hparams.eval_timeout, "eval_timeout"))
    found, noise = (
        [differences(calls, baseline, n, ROUNDING[hparams.dtype]) for n, calls in enumerate(run)]
        for run in (placed, runs[1][:steps])
    )
    return Comparison(baseline, hello.layout, hparams.dtype, found, noise)


def _fits_in_full(layout: Layout, tokens: int) -> bool:
    """A module has four float32 sketches of a token, and there are about as many as weights."""
    return 2 * tokens * len(layout.weights) * 4 * 4 * SKETCH <= CAPACITY


def _start_tracing(session: Session, command: Trace, stack: ExitStack) -> list[memoryview]:
    buffers = [stack.enter_context(Buffer()) for _ in session.ranks]
    for buffer in buffers:
        os.ftruncate(buffer.descriptor, CAPACITY)
        buffer.fix_size()
    session.ask({rank: (command, [own.descriptor]) for rank, own in enumerate(buffers)}, Done)
    return [buffer.view(CAPACITY) for buffer in buffers]


def _read(traces: list[memoryview], names: list[str]) -> list[RankTrace]:
    return [read_trace(trace, rank, names) for rank, trace in enumerate(traces)]


def _trace_file(
    job: Job, strategy: Strategy, benchmark: PreparedBenchmark, command: Trace
) -> list[memoryview]:
    link = choose_link(benchmark.sandbox, job.hparams, lambda notice: None)
    with ExitStack() as stack:
        journals = Journals(job.hparams.ranks, stack)
        session, hello = stack.enter_context(benchmark.launch(link))
        hooks = InstallHooks(mode=job.mode)
        session.ask({r: (hooks, [journals.descriptors[r]]) for r in session.ranks}, Done)
        results = [stack.enter_context(Buffer()) for _ in session.sandbox.spec.mounts]
        run = SubmissionRun(job, strategy, benchmark.task, hello.layout, session, results, journals)
        run.warm_up()
        run.load_weights()
        traces = _start_tracing(session, command, stack)
        run.timed_steps(benchmark.batches(job.seed, strategy.dp_size))
        return traces


def _in_words(comparison: Comparison, job: Job, verdict: Verdict) -> Explanation:
    fitted = (cause := verdict.diagnostics.likely_cause) and f"The result points to {cause}"
    unseen = list(_unseen(comparison, job))
    departure = comparison.first_departure()
    to_the_end = len(comparison.found) == job.hparams.eval_steps and comparison.found[-1].updates
    if not departure and to_the_end and verdict.error_code == ErrorCode.weight_mismatch:
        departure = comparison.last_update()
    if not departure:
        causes = [fitted] if fitted else []
        if to_the_end:
            causes.append("Nothing that was traced differs, so look at what inner_steps returns.")
        return Explanation(causes=causes, unseen=unseen)
    # The final weights can name a setting, where a trace only points to the optimizer.
    causes = [fitted, departure.cause] if fitted and not departure.module else [departure.cause]
    return Explanation(
        step=departure.step + 1, module=departure.module, causes=causes, unseen=unseen
    )


def _unseen(comparison: Comparison, job: Job) -> Iterator[str]:
    found, points = comparison.found, comparison.baseline.widths
    if len(found) < job.hparams.eval_steps:
        yield f"Only the first {len(found)} steps fit in a trace. Try a smaller benchmark."
    modules = [point.module for point in points if point.side == Kind.output]
    seen = {point.module for step in found for point in step.forward if point.side == Kind.output}
    # The rotary embedding has no input to know its tokens by, and so is often not placed.
    if missed := outermost(m for m in modules if m not in seen and (m, Kind.input) in points):
        yield (
            f"The output of {list_names(missed)} was not compared. The file doesn't call it as a "
            "module, or calls it on a part that it has cut out by hand."
        )
    if modules == outermost(modules):
        yield "The layers were traced as wholes. A smaller benchmark shows their insides."
    for what, numbers in (
        ("values", {number for step in found for number in step.updates}),
        ("gradients", {number for step in found for number in step.gradients}),
    ):
        known = {number for step in comparison.noise for number in step.gradients}
        if names := [comparison.layout.weights[number].name for number in sorted(known - numbers)]:
            yield f"The {what} of {list_names(names)} were not compared."
