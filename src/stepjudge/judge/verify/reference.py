"""The trusted runs for one seed: the reference and, when they are needed, the others."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property

import numpy as np

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.job import REPLAY_TIMEOUTS, RULES_VERSION, derive_seed
from stepjudge.hparams.link import UNTHROTTLED
from stepjudge.judge.blame import Activity
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.session import Deadline, Session
from stepjudge.judge.verify.cache import Cache
from stepjudge.judge.verify.limits import Noise, measure_noise, require_sane
from stepjudge.judge.verify.sample import draw_sample
from stepjudge.protocol.messages import ITEM_SIZE, Done, Hello, Recipe, Replay, Train
from stepjudge.protocol.tally import Tally
from stepjudge.protocol.trajectory import Trajectory

REFERENCE = Recipe()
CALIBRATION = Recipe(
    micro_batch_rows=1, eager_attention=True, adamw="loop", split_matmuls=4, ties="neither"
)
CONTROL = CALIBRATION.model_copy(update={"micro_batch_rows": None})
"""The honest run that sets an audit's limits. Micro-batches of one would cost too much."""
_CONTROL_TIMEOUTS = 2
"""With long rows, eager attention takes several times as long as the reference's."""
_KEPT = {REFERENCE: ("weights", "moments"), CONTROL: ("weights",)}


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
        self._trainer, self._hello, self._seed, self._keep = trainer, hello, seed, keep
        self._endings: dict[Recipe, list[Buffer]] = {}
        self.model_bytes = hello.layout.parameters * ITEM_SIZE[trainer.benchmark.hparams.dtype]
        benchmark = trainer.benchmark
        self.hparams = hparams = benchmark.hparams
        self.sample = draw_sample(hello.layout, hparams.benchmark_sequence_length, seed)
        self._batches = benchmark.batches(seed, replicas)
        self._shapes = Trajectory.shapes(
            hparams.eval_steps, self.sample.counts, replicas, hparams.benchmark_batch_size
        )
        self._cache = _cache_of(benchmark)
        self.computed: list[Recipe] = []

    @cached_property
    def reference(self) -> Trajectory:
        data = self._cached(REFERENCE, lambda: self._train_and_keep(REFERENCE))
        reference = Trajectory.view(data, self._shapes)
        require_sane(reference, "reference")
        return reference

    @cached_property
    def noise(self) -> Noise:
        def compute() -> memoryview:
            run = self.run(CALIBRATION)
            noise = measure_noise(run, self.reference, self.sample, self.hparams)
            return memoryview(noise.model_dump_json().encode())

        return Noise.model_validate_json(bytes(self._cached(CALIBRATION, compute)))

    def run(self, recipe: Recipe, whole: Sequence[Buffer] = ()) -> Trajectory:
        """A buffer in `whole` takes all the final weights."""
        return Trajectory.view(self._train(recipe, whole), self._shapes)

    def replay(self, runs: Sequence[Buffer]) -> Tally:
        """Audit whole final weights. The control run comes first in the tally."""
        weights, moments = self._ending(REFERENCE)
        whole = [moments, weights, *self._ending(CONTROL), *runs]
        task, layout = self._trainer.benchmark.task, self._hello.layout
        shapes = Tally.shapes(task, layout, len(self._batches), len(runs) + 1)
        with Buffer.holding(self._batches) as batches, Buffer() as output:
            output.reserve(size := Tally.size(shapes))
            command = Replay(seed=derive_seed(self._seed, "weights"))
            timeouts = REPLAY_TIMEOUTS * len(runs)
            self._ask(command, [batches, output, *whole], "in the audit", timeouts)
            return Tally.view(output.view(size), shapes)

    def _ending(self, recipe: Recipe) -> list[Buffer]:
        if self._keep and recipe not in self._endings:
            parts = [self._cache.get(self._key(recipe, part)) for part in _KEPT[recipe]]
            if all(parts):
                buffers = (Buffer.holding(np.asarray(part)) for part in parts)
                self._endings[recipe] = list(map(self._keep.enter_context, buffers))
            else:
                self._train_and_keep(recipe)
        return self._endings[recipe]

    def _train_and_keep(self, recipe: Recipe) -> memoryview:
        if self._keep is None:
            return self._train(recipe)
        whole = [self._keep.enter_context(Buffer()) for _ in _KEPT[recipe]]
        trajectory = self._train(recipe, whole)
        self._endings[recipe] = whole
        for part, buffer in zip(_KEPT[recipe], whole, strict=True):
            self._store(self._key(recipe, part), buffer.view(self.model_bytes))
        return trajectory

    def _cached(self, recipe: Recipe, compute: Callable[[], memoryview]) -> memoryview:
        if (data := self._cache.get(self._key(recipe))) is None:
            self._store(self._key(recipe), data := compute())
        return data

    def _store(self, key: str, data: memoryview) -> None:
        with suppress(OSError):  # A full disk costs the next run time, and this one nothing.
            self._cache.put(key, data)

    def _key(self, recipe: Recipe, part: str = "") -> str:
        name = recipe.model_dump_json() + part
        prefix = _prefix(self._trainer.benchmark, self._seed, len(self._batches))
        return prefix + hashlib.sha256(self._identity + name.encode()).hexdigest()

    @cached_property
    def _identity(self) -> bytes:
        """A hash of every input of a trusted run."""
        benchmark = self._trainer.benchmark
        facts = (
            RULES_VERSION,
            benchmark.task.model_dump_json(),
            benchmark.assets.manifest.fingerprint,
            benchmark.sandbox.image(),
            self._hello.model_dump_json(),
            derive_seed(self._seed, "weights"),
            self._shapes,
        )
        digest = hashlib.sha256(repr(facts).encode())
        digest.update(self._batches.data)
        digest.update(self.sample.indices.data)
        return digest.digest()

    def _train(self, recipe: Recipe, whole: Sequence[Buffer] = ()) -> memoryview:
        seed = derive_seed(self._seed, "weights")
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
            if recipe == CONTROL:
                self._ask(command, buffers, "in the control run", _CONTROL_TIMEOUTS)
            else:
                self._ask(command, buffers, "in the reference run")
            self.computed.append(recipe)
            return output.view(size)

    def _ask(
        self, command: Train | Replay, buffers: list[Buffer], during: str, timeouts: int = 1
    ) -> None:
        session, hello = self._trainer.started
        if hello != self._hello:
            raise ErrorCode.reference_failed("The software or hardware changed in mid-run.")
        session.activity = Activity(during, ErrorCode.reference_failed)
        name = "eval_timeout" if timeouts == 1 else f"{timeouts} × eval_timeout"
        session.deadline = Deadline(timeouts * self.hparams.eval_timeout, name)
        session.ask_all(command, Done, [buffer.descriptor for buffer in buffers])
