"""Having files run on fake tensors in a sandbox, and keeping what each rank did."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

import numpy as np

from stepjudge import paths
from stepjudge.benchmark.shapes import model_shapes
from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.contract.source import Source
from stepjudge.hparams.link import UNTHROTTLED, Link
from stepjudge.hparams.settings import Hparams
from stepjudge.judge import score
from stepjudge.judge.blame import Activity
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.journal.reading import Journals, Log
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.session import Deadline, Session
from stepjudge.judge.start import alone
from stepjudge.planner import machine
from stepjudge.protocol.messages import Done, DryRun, Fake, Layout, Usage
from stepjudge.sandbox.choose import choose_sandbox
from stepjudge.static_check.check import static_check
from stepjudge.static_check.strategy import Strategy

_SWITCH = Link("isolated", 10**11)


@dataclass(frozen=True)
class Recording:
    """One call of `inner_steps`. The journals' times count only each rank's own work."""

    steps: int
    logs: list[Log]
    usages: list[Usage]


@dataclass(frozen=True)
class Recordings:
    """Two short calls. Their difference is what each further step costs."""

    short: Recording
    long: Recording
    strategy: Strategy
    layout: Layout
    machine: machine.Machine
    hparams: Hparams

    def whole(self, measure: Callable[[Recording], float]) -> float:
        """What grows with the steps, for all of the benchmark's."""
        first, last = measure(self.short), measure(self.long)
        each = (last - first) / max(1, self.long.steps - self.short.steps)
        return last + max(0, each) * (self.hparams.eval_steps - self.long.steps)


class DryRuns:
    """One sandbox serves file after file, and is replaced when one of them fails."""

    def __init__(
        self, hparams: Hparams, sandbox: str, gpu: str | None, notify: Callable[[str], None]
    ) -> None:
        if gpu and hparams.device == "cpu":
            raise ErrorCode.invalid_option("--gpu needs a benchmark for GPUs, such as production.")
        self.hparams, self._notify = hparams, notify
        self._machine = machine.gpu(hparams, gpu) if hparams.device == "cuda" else None
        self._sandbox, self._stack = choose_sandbox(sandbox, "cpu", notify), ExitStack()
        self._session: Session | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session = None
        self._stack.close()

    def record(self, source: Source) -> Recordings:
        strategy = static_check(source, self.hparams)
        try:
            session = self._session or self._start()
            assert self._machine
            on_gpu = self._machine.card is not None
            during = "on fake tensors"
            session.activity = Activity(during, ErrorCode.execution_failed, source.name, on_gpu)
            session.deadline = Deadline(self.hparams.eval_timeout, "eval_timeout")
            # The first call is the warm-up. A CPU's times are measured, so they need more steps.
            counts = (1, 1, min(self.hparams.eval_steps, 2 if on_gpu else 4))
            _, short, long = (self._call(session, source, steps) for steps in counts)
        except Failure:
            self.__exit__()
            raise
        return Recordings(short, long, strategy, self._layout, self._machine, self.hparams)

    def _start(self) -> Session:
        home, stack = paths.home(), self._stack
        stack.enter_context(alone(home, self._notify))
        here = self.hparams.model_copy(update={"device": "cpu", "benchmark_model_init": "plain"})
        benchmark = PreparedBenchmark(here, home, model_shapes(here, home), self._sandbox)
        session, hello = stack.enter_context(benchmark.launch(self._link()))
        if self._machine is None:
            tflops = score.peak_tflops(benchmark, session, hello, self._notify)
            self._machine = machine.cpu(session, hello.hardware, here, tflops)
        self._layout, self._journals = hello.layout, Journals(here.ranks, stack)
        command = Fake(gpu=self._machine.gpu_rates)
        session.ask({r: (command, [self._journals.descriptors[r]]) for r in session.ranks}, Done)
        self._session = session
        return session

    def _link(self) -> Link:
        """A CPU pays for a message's way through the switch, whatever the link's rate."""
        measured = self.hparams.device == "cpu" and Link.parse(self.hparams.link).isolated
        return _SWITCH if measured and not self._sandbox.isolation_obstacle() else UNTHROTTLED

    def _call(self, session: Session, source: Source, steps: int) -> Recording:
        shape = (steps, self.hparams.benchmark_batch_size, self.hparams.benchmark_sequence_length)
        tokens = np.random.default_rng(0).integers(self._layout.vocab_size, size=shape)
        command = DryRun(name=source.name, text=source.text, steps=steps)
        with ExitStack() as stack:
            own = {rank: stack.enter_context(Buffer.holding(tokens)) for rank in session.ranks}
            usages = session.ask({r: (command, [own[r].descriptor]) for r in own}, Usage)
        logs = [
            Log(log.header, {i: call for i, call in log.calls.items() if i >= log.header.first})
            for log in self._journals.read()
        ]
        return Recording(steps, logs, usages)
