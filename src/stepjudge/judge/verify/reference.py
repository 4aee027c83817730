"""The trusted runs for one seed: the reference and, when they are needed, the others."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property

import numpy as np

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.job import CALIBRATION_TIMEOUTS, REPLAY_TIMEOUTS, RULES_VERSION, derive_seed
from stepjudge.hparams.link import UNTHROTTLED
from stepjudge.judge.blame import Activity
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.session import Deadline, Session
from stepjudge.judge.verify.cache import Cache
from stepjudge.judge.verify.limits import require_sane
from stepjudge.judge.verify.sample import draw_sample
from stepjudge.protocol.messages import ITEM_SIZE, Done, Hello, Recipe, Replay, Train
from stepjudge.protocol.tally import Tally
from stepjudge.protocol.trajectory import Trajectory

REFERENCE = Recipe()
CALIBRATION = Recipe(
    micro_batch_rows=1, eager_attention=True, adamw="loop", split_matmuls=4, ties="neither"
)
"""An honest run that rounds as differently as honest code can. It sets the limits."""
_KEPT = "weights", "moments"


class Trainer:
    """Trusted ranks, in a sandbox of their own that is taken on first use. It ends with `stack`."""

    def __init__(self, benchmark: PreparedBenchmark, stack: ExitStack) -> None:
        self.benchmark = benchmark
        self._stack = stack

    @cached_property
    def started(self) -> tuple[Session, Hello]:
        return self._stack.enter_context(self.benchmark.launch(UNTHROTTLED))


def seems_cached(benchmark: PreparedBenchmark, seed: str, replicas: int) -> bool:
    """A guess that needs no sandbox. Only one can say which software and hardware there are."""
    return _cache_of(benchmark).has_any(_prefix(benchmark, seed, replicas))


def _cache_of(benchmark: PreparedBenchmark) -> Cache:
    return Cache(benchmark.home / "references", benchmark.hparams.reference.cache_size)


def _prefix(benchmark: PreparedBenchmark, seed: str, replicas: int) -> str:
    model = benchmark.task, benchmark.assets.manifest.fingerprint, benchmark.sandbox.image()
    facts = repr((model, derive_seed(seed, "weights"), replicas))
    return hashlib.sha256(facts.encode()).hexdigest()[:16]


class TrustedRuns:
    """One seed and replica count of a benchmark, on one kind of hardware and software."""

    def __init__(
        self,
        trainer: Trainer,
        hello: Hello,
        seed: str,
        replicas: int,
        keep: ExitStack | None = None,
    ) -> None:
        """With `keep`, what an audit needs of these runs stays in memory until that closes."""
        self.trainer, self.hello, self.seed, self.replicas = trainer, hello, seed, replicas
        self._keep, self._kept = keep, list[Buffer]()
        benchmark = trainer.benchmark
        self.hparams = hparams = benchmark.hparams
        self.model_bytes = hello.layout.parameters * ITEM_SIZE[hparams.dtype]
        self.sample = draw_sample(hello.layout, hparams.benchmark_sequence_length, seed)
        self._batches = benchmark.batches(seed, replicas)
        self._shapes = Trajectory.shapes(
            hparams.eval_steps, self.sample.counts, replicas, hparams.benchmark_batch_size
        )
        self._cache = _cache_of(benchmark)
        self.reference_cached = True

    @cached_property
    def reference(self) -> Trajectory:
        data = self._cache.get(self._key("trajectory")) or self._train_reference()
        reference = Trajectory.view(data, self._shapes)
        require_sane(reference, "reference")
        return reference

    @cached_property
    def surroundings(self) -> str:
        """All that a trusted run depends on, but its seed and its replicas."""
        benchmark = self.trainer.benchmark
        facts = (
            RULES_VERSION,
            benchmark.task.model_dump_json(),
            benchmark.assets.manifest.fingerprint,
            benchmark.sandbox.image(),
            self.hello.model_dump_json(),
        )
        return repr(facts)

    def run(self, recipe: Recipe, whole: Sequence[Buffer] = ()) -> Trajectory:
        """A buffer in `whole` takes all the final weights."""
        return Trajectory.view(self._train(recipe, whole), self._shapes)

    def replay(self, runs: Sequence[Buffer]) -> Tally:
        """Audit whole final weights."""
        weights, moments = self._ending()
        task, layout = self.trainer.benchmark.task, self.hello.layout
        shapes = Tally.shapes(task, layout, self.replicas, len(runs))
        with Buffer.holding(self._batches) as batches, Buffer() as output:
            output.reserve(size := Tally.size(shapes))
            command = Replay(seed=derive_seed(self.seed, "weights"))
            buffers = [batches, output, moments, weights, *runs]
            self._ask(command, buffers, "in the audit", REPLAY_TIMEOUTS * len(runs))
            tally = Tally.view(output.view(size), shapes)
        if tally.strayed.any():
            raise ErrorCode.reference_failed(
                "The audit's replay didn't end at the reference's weights, first of all in "
                f"{layout.weights[tally.strayed.nonzero()[0][0]].name}. A kernel isn't "
                "deterministic, or this host miscomputes."
            )
        if not np.isfinite(tally.responses).all():
            raise ErrorCode.reference_failed("The audit's own figures are not finite.")
        return tally

    def _ending(self) -> list[Buffer]:
        """All the reference's final weights, and its second moments."""
        assert self._keep
        if not self._kept:
            if all(parts := [self._cache.get(self._key(part)) for part in _KEPT]):
                buffers = (Buffer.holding(np.asarray(part)) for part in parts)
                self._kept = list(map(self._keep.enter_context, buffers))
            else:
                self._train_reference()
        return self._kept

    def _train_reference(self) -> memoryview:
        whole = [self._keep.enter_context(Buffer()) for _ in _KEPT] if self._keep else []
        trajectory = self._train(REFERENCE, whole)
        self._kept, self.reference_cached = whole, False
        parts = [trajectory, *(buffer.view(self.model_bytes) for buffer in whole)]
        with suppress(OSError):  # A full disk costs the next run time, and this one nothing.
            for name, part in zip(("trajectory", *_KEPT), parts, strict=False):
                self._cache.put(self._key(name), part)
        return trajectory

    def _key(self, part: str) -> str:
        prefix = _prefix(self.trainer.benchmark, self.seed, self.replicas)
        return prefix + hashlib.sha256(self._identity + part.encode()).hexdigest()

    @cached_property
    def _identity(self) -> bytes:
        """A hash of every input of the reference."""
        facts = self.surroundings, derive_seed(self.seed, "weights"), self._shapes
        digest = hashlib.sha256(repr(facts).encode())
        digest.update(self._batches.data)
        digest.update(self.sample.indices.data)
        return digest.digest()

    def _train(self, recipe: Recipe, whole: Sequence[Buffer] = ()) -> memoryview:
        seed = derive_seed(self.seed, "weights")
        size = Trajectory.size(self._shapes)
        for buffer in whole:
            buffer.reserve(self.model_bytes)
        with (
            Buffer.holding(self._batches) as batches,
            Buffer.holding(self.sample.indices) as indices,
            Buffer() as output,
        ):
            output.reserve(size)
            command = Train(recipe=recipe, seed=seed, counts=self.sample.counts)
            buffers = [batches, indices, output, *whole]
            if recipe == REFERENCE:
                self._ask(command, buffers, "in the reference run")
            else:
                self._ask(command, buffers, "in the calibration run", CALIBRATION_TIMEOUTS)
            return output.view(size)

    def _ask(
        self, command: Train | Replay, buffers: list[Buffer], during: str, timeouts: int = 1
    ) -> None:
        session, hello = self.trainer.started
        if hello != self.hello:
            raise ErrorCode.reference_failed("The software or hardware changed in mid-run.")
        session.activity = Activity(during, ErrorCode.reference_failed)
        name = "eval_timeout" if timeouts == 1 else f"{timeouts} × eval_timeout"
        session.deadline = Deadline(timeouts * self.hparams.eval_timeout, name)
        session.ask_all(command, Done, [buffer.descriptor for buffer in buffers])
