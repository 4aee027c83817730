"""The trusted runs for one seed: the reference and, when it is needed, the calibration run."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.job import RULES_VERSION, derive_seed
from stepjudge.hparams.link import UNTHROTTLED
from stepjudge.judge.blame import Activity
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.session import Deadline, Session
from stepjudge.judge.verify.cache import Cache
from stepjudge.judge.verify.limits import Noise, measure_noise, require_sane
from stepjudge.judge.verify.sample import draw_sample
from stepjudge.protocol.messages import Done, Hello, Recipe, Train
from stepjudge.protocol.trajectory import Trajectory

REFERENCE = Recipe()
CALIBRATION = Recipe(micro_batch_rows=1, eager_attention=True, adamw="loop", split_matmuls=4)


class Trainer:
    """Trusted ranks, in a sandbox of their own that starts on first use and ends with `stack`."""

    def __init__(self, benchmark: PreparedBenchmark, stack: ExitStack) -> None:
        self.benchmark = benchmark
        self._stack = stack

    @cached_property
    def started(self) -> tuple[Session, Hello]:
        return self._stack.enter_context(self.benchmark.launch(UNTHROTTLED))


class TrustedRuns:
    """One seed and replica count of a benchmark, on one kind of hardware and software."""

    def __init__(self, trainer: Trainer, hello: Hello, seed: str, replicas: int) -> None:
        self._trainer, self._hello, self._seed = trainer, hello, seed
        benchmark = trainer.benchmark
        self.hparams = hparams = benchmark.hparams
        self.sample = draw_sample(hello.layout, hparams.benchmark_sequence_length, seed)
        self._batches = benchmark.batches(seed, replicas)
        self._shapes = Trajectory.shapes(
            hparams.eval_steps, self.sample.counts, replicas, hparams.benchmark_batch_size
        )
        self._cache = Cache(benchmark.home / "references", hparams.reference.cache_size)
        self.computed: list[Recipe] = []

    @cached_property
    def reference(self) -> Trajectory:
        data = self._cached(REFERENCE, lambda: self._train(REFERENCE))
        reference = Trajectory.view(data, self._shapes)
        require_sane(reference, "reference")
        return reference

    @cached_property
    def noise(self) -> Noise:
        def compute() -> memoryview:
            run = self.run(CALIBRATION)
            noise = measure_noise(run, self.reference, self.sample, self.hparams.dtype)
            return memoryview(noise.model_dump_json().encode())

        return Noise.model_validate_json(bytes(self._cached(CALIBRATION, compute)))

    def run(self, recipe: Recipe) -> Trajectory:
        return Trajectory.view(self._train(recipe), self._shapes)

    def _cached(self, recipe: Recipe, compute: Callable[[], memoryview]) -> memoryview:
        key = hashlib.sha256(self._identity + recipe.model_dump_json().encode()).hexdigest()
        if (data := self._cache.get(key)) is None:
            data = compute()
            with suppress(OSError):  # A full disk costs the next run time, and this one nothing.
                self._cache.put(key, data)
        return data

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
        )
        digest = hashlib.sha256(repr(facts).encode())
        digest.update(self._batches.data)
        digest.update(self.sample.indices.data)
        return digest.digest()

    def _train(self, recipe: Recipe) -> memoryview:
        session, hello = self._trainer.started
        if hello != self._hello:
            raise ErrorCode.reference_failed("The software or hardware changed in mid-run.")
        session.activity = Activity("in the reference run", ErrorCode.reference_failed)
        session.deadline = Deadline(self.hparams.eval_timeout, "eval_timeout")
        seed = derive_seed(self._seed, "weights")
        size = Trajectory.size(self._shapes)
        with (
            Buffer.holding(self._batches) as batches,
            Buffer.holding(self.sample.indices) as indices,
            Buffer() as output,
        ):
            output.reserve(size)
            files = [batches.descriptor, indices.descriptor, output.descriptor]
            session.ask_all(Train(recipe=recipe, seed=seed, counts=self.sample.counts), Done, files)
            self.computed.append(recipe)
            return output.view(size)
