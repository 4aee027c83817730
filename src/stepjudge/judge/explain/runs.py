"""The three traced runs: the reference, the control run and the file. None decides anything."""

from contextlib import ExitStack
from dataclasses import dataclass

from stepjudge.contract.job import Job
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.journal.reading import Journals
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.session import Session
from stepjudge.judge.submission_run import SubmissionRun
from stepjudge.judge.verify.reference import CALIBRATION, REFERENCE, Trainer, TrustedRuns
from stepjudge.protocol.messages import Done, InstallHooks, Layout, Trace
from stepjudge.protocol.trace import SKETCH
from stepjudge.sandbox.choose import choose_link
from stepjudge.static_check.strategy import Strategy

CONTROL = CALIBRATION.model_copy(update={"micro_batch_rows": None})
"""An honest run whose trace shows what rounding does to each module."""
_MOST_BYTES = 1 << 30
"""Of one rank's trace. Only what is written takes memory."""
_SPARE_BYTES = 1 << 25
"""For the samples of the weights, which don't shrink with the batch."""


@dataclass(frozen=True)
class TrustedTraces:
    layout: Layout
    command: Trace
    reference: list[memoryview]
    """By rank."""
    control: list[memoryview]


def trace_trusted(job: Job, replicas: int, benchmark: PreparedBenchmark) -> TrustedTraces:
    with ExitStack() as stack:
        trainer = Trainer(benchmark, stack)
        session, hello = trainer.started
        trusted = TrustedRuns(trainer, hello, job.seed, replicas)
        # A module has four float32 sketches of each token, and there are about as many modules as
        # weights. A file may call each twice, to recompute its activations.
        tokens = job.hparams.replica_tokens * replicas
        needed = 2 * tokens * len(hello.layout.weights) * 4 * 4 * SKETCH
        size = min(2 * needed + _SPARE_BYTES, _MOST_BYTES)
        command = Trace(size=size, inside_layers=needed <= _MOST_BYTES)
        traces = []
        for recipe in (REFERENCE, CONTROL):
            traces.append(_start_tracing(session, command, stack))
            trusted.run(recipe)
        return TrustedTraces(hello.layout, command, *traces)


def trace_file(
    job: Job, strategy: Strategy, benchmark: PreparedBenchmark, command: Trace
) -> list[memoryview]:
    """By rank. The sandbox is gone when this returns, so nothing writes to them any more."""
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


def _start_tracing(session: Session, command: Trace, stack: ExitStack) -> list[memoryview]:
    buffers = [stack.enter_context(Buffer.sparse(command.size)) for _ in session.ranks]
    session.ask({rank: (command, [own.descriptor]) for rank, own in enumerate(buffers)}, Done)
    return [buffer.view(command.size) for buffer in buffers]
