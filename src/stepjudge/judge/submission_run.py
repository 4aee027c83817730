"""A submission's time in the sandbox: warm-up, real weights, and the timed section."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepjudge.contract.errors import ErrorCode, SubmissionError
from stepjudge.contract.job import Job, derive_seed
from stepjudge.judge.blame import Activity
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.handover import Plan, plan_handover, plan_reductions
from stepjudge.judge.journal.deadlock import Watch
from stepjudge.judge.journal.reading import Journals
from stepjudge.judge.session import Deadline, Order, Session
from stepjudge.protocol.messages import (
    ITEM_SIZE,
    WARMUP_STEPS,
    Done,
    Go,
    Layout,
    Load,
    Message,
    Offer,
    Reduce,
    Task,
    WarmUp,
    Write,
)
from stepjudge.static_check.strategy import Strategy


@dataclass(frozen=True)
class Timing:
    steps: float
    handover: float

    @property
    def seconds(self) -> float:
        return self.steps + self.handover


@dataclass(frozen=True)
class SubmissionRun:
    job: Job
    strategy: Strategy
    task: Task
    layout: Layout
    session: Session
    results: list[Buffer]
    """One for each sandbox."""
    journals: Journals

    def warm_up(self, on_compiling: Callable[[], None] = lambda: None) -> None:
        """Decoy weights and random tokens. Only the size of what comes back is of any use."""
        task, source = self.task, self.job.source
        seed = derive_seed(self.job.seed, "decoys")
        self.session.ask_all(Load(seed=seed, decoy=True), Done)
        shape = (self.strategy.dp_size, WARMUP_STEPS, task.batch_size, task.sequence_length)
        decoys = np.random.default_rng(seed).integers(self.layout.vocab_size, size=shape)
        self._enter("in the warm-up", ErrorCode.warmup_failed)
        self.session.deadline = Deadline(self.job.hparams.eval_timeout, "eval_timeout")
        sandbox, on_gpu = self.session.sandbox, task.device == "cuda"
        # Otherwise NCCL goes through shared memory or NVLink, which the kernel doesn't count.
        counted = not on_gpu or sandbox.spec.link.bits_per_second or task.share_gpu
        link_bytes = sandbox.link_bytes if counted else lambda: None
        watch, told = Watch(self.journals, source.name, link_bytes, on_gpu), False

        def diagnose(running: list[int]) -> str | None:
            nonlocal told
            if not told and (told := any(self.journals.header(r).compiling for r in running)):
                on_compiling()
            return watch(running)

        self.session.diagnose = diagnose
        command = WarmUp(name=source.name, text=source.text)
        with ExitStack() as stack:
            offers = self._reduced(self.session.ask(self._orders(command, decoys, stack), Offer))
        self.session.diagnose = watch
        try:
            sizes = self._plan(offers).sizes
        except SubmissionError:  # A file may skip gathering its result in the warm-up.
            elements = self.layout.parameters + task.sequence_length * self.layout.vocab_size
            size = self.strategy.dp_size * elements * ITEM_SIZE[task.dtype]
            share = size // len(self.results)
            sizes = [max(share, elements * ITEM_SIZE[task.dtype]), *[share] * len(self.results[1:])]
        for buffer, size in zip(self.results, sizes, strict=True):
            buffer.reserve(size)

    def load_weights(self) -> None:
        self._enter("while loading the real weights", ErrorCode.execution_failed)
        overall = self.session.deadline
        self.session.deadline = Deadline(self.job.hparams.ready_timeout, "ready_timeout")
        self.session.ask_all(Load(seed=derive_seed(self.job.seed, "weights")), Done)
        self.session.deadline = overall

    def timed_steps(self, batches: NDArray[np.int64]) -> tuple[Plan, Timing]:
        """The clock runs from before the first batch goes in until the result is sealed."""
        session = self.session
        self._enter("in the timed steps", ErrorCode.execution_failed)
        with ExitStack() as stack:
            orders = self._orders(Go(), batches, stack)
            start = time.perf_counter()
            offers = session.ask(orders, Offer)
            returned = time.perf_counter()
            plan = self._hand_over(offers)
            stop = time.perf_counter()
        return plan, Timing(returned - start, stop - returned)

    def _hand_over(self, offers: list[Offer]) -> Plan:
        self._enter("while handing over the result", ErrorCode.execution_failed)
        offers = self._reduced(offers)
        self.session.diagnose = None
        plan = self._plan(offers)
        for buffer, size in zip(self.results, plan.sizes, strict=True):
            buffer.reserve(size)
            buffer.fix_size()
        files = {slot.rank: [self.results[slot.buffer].descriptor] for slot in plan.slots}
        orders = {rank: (Write(offsets=own), files[rank]) for rank, own in plan.offsets().items()}
        self.session.ask(orders, Done)
        try:
            for buffer in self.results:
                buffer.seal()
        except OSError:
            raise ErrorCode.protocol_violation(
                "A rank kept a way to change its result after the handover."
            ) from None
        return plan

    def _reduced(self, offers: list[Offer]) -> list[Offer]:
        """The ranks do it, since a sum made here would be a last all-reduce around the link."""
        reductions = plan_reductions(offers, self.layout)
        orders = {rank: (Reduce(names=names), ()) for rank, names in reductions.items()}
        renewed = dict(zip(orders, self.session.ask(orders, Offer), strict=True))
        return [renewed.get(rank, offer) for rank, offer in enumerate(offers)]

    def _plan(self, offers: list[Offer]) -> Plan:
        return plan_handover(offers, self.layout, self.task, self.strategy, len(self.results))

    def _enter(self, during: str, code: ErrorCode) -> None:
        job = self.job
        self.session.activity = Activity(during, code, job.source.name, job.mode == "rehearse")

    def _orders(
        self, command: Message, batches: NDArray[np.int64], stack: ExitStack
    ) -> dict[int, Order]:
        """Each rank gets its own replica's batches, in a copy: even an offset would be shared."""
        copies = (Buffer.holding(batches[self.strategy.replica_of(r)]) for r in self.session.ranks)
        return {r: (command, [stack.enter_context(own).descriptor]) for r, own in enumerate(copies)}
