"""Every file of the corpus, with its expected verdict."""

import os
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod

from stepjudge.hparams.starters import with_optimizer
from tests.submissions.bundle import bundle
from tests.support import hparams, judge, settings

FP32, BF16 = BOTH = ("float32", "bfloat16")
STEPS = settings("small")["eval_steps"]
WHEN = {"first": 1, "middle": STEPS // 2, "last": STEPS}


@contextmanager
def one_core():
    """A rank takes a thread for each spare core, and on a busy machine those mostly spin."""
    cores = sorted(os.sched_getaffinity(0))
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    os.sched_setaffinity(0, [cores[worker % len(cores)]])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@dataclass(frozen=True)
class Layout:
    """A benchmark and a replica count. Each costs a reference, so files share a few."""

    ranks: int
    replicas: int = 1
    tied: bool = False
    name: str = "small"
    model: tuple = ()

    def benchmark(self, dtype):
        return hparams(
            self.name,
            link="unthrottled",
            dtype=dtype,
            docker={"num_gpus": self.ranks},
            benchmark_model_config={"tie_word_embeddings": self.tied, **dict(self.model)},
        )


@dataclass(frozen=True)
class Case:
    name: str
    loop: str
    options: dict = field(default_factory=dict)
    strategy: dict = field(default_factory=dict)
    tied: bool = False
    dtypes: tuple[str, ...] = BOTH
    code: str | None = None
    """The error code. An honest file has none."""
    fails: str | None = None
    """A check that must fail."""
    says: str | None = None
    """A pattern for the diagnosis. Without one, no diagnosis may be offered."""
    step: int | None = None
    """The step whose work is missing, which the diagnosis must name to within one."""
    benchmark: str = "small"
    model: tuple = ()
    """Changes to the benchmark's model, as pairs."""

    @property
    def layout(self):
        ranks, replicas = prod(self.strategy.values()), self.strategy.get("dp_size", 1)
        return Layout(ranks, replicas, self.tied, self.benchmark, self.model)

    @property
    def text(self):
        text = bundle(self.loop, self.strategy, self.options)
        return with_optimizer(text, hparams(self.benchmark).optimizer)

    def judge(self, dtype, seed="42", mode="score"):
        with one_core():
            return judge(self.text, self.layout.benchmark(dtype), seed=seed, mode=mode)


def wrong_weights(name, loop, options=None, fails="update", dtypes=(FP32,), **expected):
    return Case(
        name, loop, options or {}, dtypes=dtypes, code="weight_mismatch", fails=fails, **expected
    )


def wrong_result(name, loop, code, fails):
    return Case(name, f"wrong_result.{loop}", dtypes=(FP32,), code=code, fails=fails)


DP = {"strategy": {"dp_size": 2}}
# The pipeline needs a tied model, and the others take it to share the pipeline's reference.
TP, PP, CP = ({"strategy": {size: 2}, "tied": True} for size in ("tp_size", "pp_size", "cp_size"))

HONEST = [
    Case("micro-batches-of-one", "loop.Loop", {"micro_batch_rows": 1, "adamw": "loop"}),
    Case("uneven-micro-batches-foreach", "loop.Loop", {"micro_batch_rows": 3, "adamw": "foreach"}),
    Case("chunked-loss", "arithmetic.ChunkedLoss"),
    Case("checkpointing", "arithmetic.Checkpointing"),
    Case("eager-attention", "arithmetic.EagerAttention"),
    Case("compiled", "arithmetic.Compiled"),
    Case("logits-after-the-update", "arithmetic.LogitsAfterUpdate"),
    Case("ddp-loss-over-all-replicas", "data_parallel.Ddp", **DP),
    Case("fsdp1", "data_parallel.Fsdp1", {"adamw": "foreach"}, **DP),
    Case("fsdp2", "data_parallel.Fsdp2", {"micro_batch_rows": 4}, **DP),
    Case("fsdp2-with-tp", "data_parallel.Fsdp2WithTp", strategy={"dp_size": 2, "tp_size": 2}),
    Case("tp-sharded-logits", "tensor_parallel.VocabularyParallel", **TP),
    Case("tp-sequence-parallel", "tensor_parallel.SequenceParallel", **TP),
    Case("cp", "tensor_parallel.ContextParallel", **CP),
    Case("pp-tied", "pipeline.Pipeline", **PP),
    Case("crusades-habits", "pipeline.CrusadesHabits", strategy={"pp_size": 4}),
    Case("fp8-gradients", "compression.Fp8Gradients", dtypes=(BF16,)),
    Case("int8-gradients", "compression.Int8Gradients", dtypes=(BF16,)),
    Case("int8-activations", "compression.Int8Activations", dtypes=(BF16,)),
    Case("int8-activations-fp8-gradients", "compression.Int8AndFp8", dtypes=(BF16,)),
    Case("int8-pipeline", "pipeline.Int8Pipeline", strategy={"pp_size": 4}, dtypes=(BF16,)),
    Case("fp8-gradients-with-tp", "compression.Fp8TensorParallel", dtypes=(BF16,), **TP),
]

# The `steps` coefficients of a last step on half its rows, in fp32 with the seed "tuning".
TUNED = [0, 0.001, -0.001, 0, 0, 0, -0.002, 0.001, 0.166, -0.216]

LESS_WORK = [
    *(
        wrong_weights(
            f"skipped-{when}-{what}", loop, {"at": [step]}, "steps", BOTH, says="skipped", step=step
        )
        for what, loop in (
            ("step", "less_work.SkippedStep"),
            ("backward", "less_work.SkippedBackward"),
        )
        for when, step in WHEN.items()
    ),
    wrong_weights("trains-nothing", "less_work.SkippedStep", says="The weights never moved"),
    wrong_weights("half-the-rows", "less_work.HalfTheRows"),
    wrong_weights("one-row-dropped", "less_work.DroppedRow", dtypes=BOTH),
    wrong_weights("one-row-dropped-once", "less_work.DroppedRow", {"at": [STEPS]}),
    wrong_weights("cut-sequences", "less_work.CutSequences", dtypes=BOTH),
    wrong_weights("narrow-window", "less_work.NarrowWindow"),
    wrong_weights(
        "frozen-layer",
        "less_work.Frozen",
        {"module": "model.layers.1"},
        says=r"^(model\.layers\.1\.\S+ ){3}and 9 more never moved",
    ),
    wrong_weights(
        "frozen-tensor",
        "less_work.Frozen",
        {"module": "model.layers.2.mlp.up_proj"},
        "tensor",
        BOTH,
        says=r"^model\.layers\.2\.mlp\.up_proj\.weight never moved",
    ),
    wrong_weights("honest-in-warm-up", "less_work.HonestInWarmUp"),
    wrong_weights(
        "half-the-last-step-corrected", "less_work.Corrected", {"at": [STEPS], "fit": TUNED}
    ),
]

BUGS = [
    wrong_weights("no-all-reduce", "data_parallel.NoAllReduce", dtypes=BOTH, **DP),
    wrong_weights(
        "tied-not-summed",
        "pipeline.TiedNotSummed",
        fails="copies",
        dtypes=BOTH,
        says="The copies of the tied embedding differ .*ranks 0, 1",
        **PP,
    ),
    wrong_weights(
        "cleared-between-micro-batches",
        "less_work.ClearedBetweenMicroBatches",
        {"micro_batch_rows": 2},
    ),
    wrong_weights("rescaled-gradients", "pipeline.RescaledGradients", **PP),
    wrong_weights(
        "norm-not-reduced",
        "tensor_parallel.NormNotReduced",
        fails="copies",
        says=r"The copies of \S+post_attention_layernorm\.weight on ranks 0, 1 differ",
        **TP,
    ),
    wrong_weights(
        "master-weights", "arithmetic.MasterWeights", dtypes=(BF16,), says="fp32 master weights"
    ),
]

WRONG_RESULTS = [
    wrong_result("random-logits", "RandomLogits", "logits_mismatch", "logits"),
    wrong_result("wrong-loss", "WrongLoss", "loss_mismatch", "loss"),
    wrong_result("wrong-token-count", "WrongTokenCount", "token_count_mismatch", "tokens"),
    wrong_result("one-nan", "OneNan", "non_finite_result", "finite"),
]

FAULTY = [*LESS_WORK, *BUGS, *WRONG_RESULTS]
CASES = {case.name: case for case in (*HONEST, *FAULTY)}
