"""The messages between the judge and a sandbox. The judge trusts no reply's size or content."""

from itertools import accumulate
from math import prod
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

Device = Literal["cpu", "cuda"]
Dtype = Literal["float32", "bfloat16"]
Mode = Literal["score", "profile", "rehearse", "audit", "explain"]

WARMUP_STEPS = 2
ITEM_SIZE: dict[Dtype, int] = {"float32": 4, "bfloat16": 2}
LOGITS, LOSS, TOKENS = "final_logits", "final_loss", "total_tokens"
WIDE_MATMULS = "bfloat16 multiplied in float32"

Extent = Annotated[int, Field(ge=0, lt=1 << 40)]
Amount = Annotated[int, Field(ge=0, lt=1 << 80)]
Shape = Annotated[tuple[Extent, ...], Field(max_length=8, fail_fast=True)]
Key = Annotated[str, Field(max_length=300)]


class Message(BaseModel):
    # Validation stops at the first error in a list and skips unknown keys: pydantic would
    # otherwise keep an error object for every few bytes of a hostile message.
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class Weight(Message):
    """One parameter. A tied one has several names, and the first is its own."""

    names: Annotated[tuple[str, ...], Field(fail_fast=True)]
    shape: Shape

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def size(self) -> int:
        return prod(self.shape)


class Enlarged(Message):
    """The standard deviation of a matrix's own elements, and the size of those put in for half."""

    small: float
    large: float


class Scales(Message):
    """How conditioning changes a family's random weights. Weights go by their own names."""

    gains: dict[str, float] = {}
    """The factors for norms."""
    enlarged: dict[str, Enlarged] = {}
    tied_gain: str | None = None
    """The last norm, where the head is the embedding."""


class Layout(Message):
    """The model as the judge knows it, read before any submission is in the sandbox."""

    weights: Annotated[tuple[Weight, ...], Field(fail_fast=True)]
    vocab_size: int
    unused_parameters: int = 0
    """Those that a token doesn't reach: the experts that it doesn't choose, and other towers."""
    reused_parameters: int = 0
    """Those that a token goes through again, once for each repeat."""
    lookup_parameters: int = 0
    """Those that it reaches, but that are only indexed and never multiplied."""
    attention_width: int = 0
    """Heads × the mean of their key size and value size, summed over softmax attention layers."""
    scales: Scales = Scales()

    @property
    def active_parameters(self) -> int:
        return self.parameters - self.unused_parameters + self.reused_parameters

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.weights)

    @property
    def starts(self) -> list[int]:
        """Each weight's first element, where one buffer holds them all."""
        return list(accumulate((weight.size for weight in self.weights[:-1]), initial=0))

    def by_name(self) -> dict[str, Weight]:
        return {name: weight for weight in self.weights for name in weight.names}


class Piece(Message):
    """A box of `shape` at `start`, in a tensor of shape `whole`."""

    name: Key
    whole: Shape
    start: Shape
    shape: Shape
    gaps: Annotated[tuple[tuple[Extent, Extent, Extent], ...], Field(fail_fast=True)] = ()
    """A strided shard's: a dimension, an index into the box, and how many are left out before."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    def end(self, dim: int) -> int:
        skipped = sum(length for own, _, length in self.gaps if own == dim)
        return self.start[dim] + self.shape[dim] + skipped


class Logits(Message):
    shape: Shape
    ranks: Annotated[tuple[Extent, ...], Field(max_length=64, fail_fast=True)]
    """Who holds the rest of it: a DTensor's mesh, or this rank alone."""
    last_row: Piece | None
    """The last that this rank has a part of."""
    rows_after: Extent = 0


class Unreduced(Message):
    """A DTensor with a `Partial` placement, of which this rank holds one term."""

    name: Key
    ranks: Annotated[tuple[Extent, ...], Field(max_length=64, fail_fast=True)]
    """Who holds the terms."""
    form: Key
    """What all of them must have in common."""


Ties = Literal["rounded", "other", "neither"]


class Recipe(Message):
    """How the trusted trainer works. The defaults are the reference."""

    micro_batch_rows: int | None = None
    eager_attention: bool = False
    adamw: Literal["fused", "foreach", "loop"] = "fused"
    """The optimizer's kernel, SGD's too."""
    split_matmuls: int = 1
    ties: Ties = "rounded"
    """Where a token goes if its router can hardly tell two experts apart."""
    fault: (
        Literal["skip_step", "skip_backward", "drop_row", "cut_sequences", "freeze_layer"] | None
    ) = None
    fault_step: int | None = None
    """The step that has the fault, from 0. Without one, every step has it."""


class Task(Message):
    """A benchmark, as ranks need it. Its JSON is in every season's key, so it must not change."""

    kind: Literal["task"] = "task"
    ranks: int
    device: Device
    dtype: Dtype
    pretrained: bool
    tokenizer_size: int
    """Or the vocabulary that the hparams give, if that is larger."""
    own_tokenizer: bool
    gradient_checkpointing: bool
    batch_size: int
    sequence_length: int
    steps: int
    optimizer: dict[str, Any]
    micro_batch_tokens: int
    share_gpu: bool = False
    conditioned: bool = False
    relabelled: bool = False

    @property
    def wide_matmuls(self) -> bool:
        return (self.device, self.dtype) == ("cpu", "bfloat16")


class Trial(Message):
    """What a trial of the benchmark's model found, and with which software."""

    software: str
    layout: Layout


class Launch(Message):
    """The first command, to a launcher. It comes with one socket for each of its ranks."""

    kind: Literal["launch"] = "launch"
    task: Task
    ranks: tuple[int, ...]
    rendezvous: tuple[str, int]
    """Where rank 0 listens. With all ranks in one sandbox, the port can be 0."""
    trial: Trial | None = None
    """An earlier one. It needn't be repeated while the software is the same."""


class MeasurePeak(Message):
    kind: Literal["measure_peak"] = "measure_peak"


class MeasureLink(Message):
    kind: Literal["measure_link"] = "measure_link"
    expected: float = 0
    """Bytes per second. Below that, a few longer transfers are tried."""
    ring: bool = False
    """Every rank sends to the next at once. Otherwise only rank 0 sends, to rank 1."""


class MeasureLatency(Message):
    kind: Literal["measure_latency"] = "measure_latency"


class InstallHooks(Message):
    """Comes with a journal."""

    kind: Literal["install_hooks"] = "install_hooks"
    mode: Mode


class WarmUp(Message):
    """Comes with decoy batches. From here on the sandbox is the submission's."""

    kind: Literal["warm_up"] = "warm_up"
    name: str
    text: str


class UnpackCompiled(Message):
    """Comes with an archive of the compilers' folders."""

    kind: Literal["unpack_compiled"] = "unpack_compiled"


class PackCompiled(Message):
    """Comes with a buffer for such an archive."""

    kind: Literal["pack_compiled"] = "pack_compiled"


class Load(Message):
    kind: Literal["load"] = "load"
    seed: int
    decoy: bool = False


class Go(Message):
    """Comes with the real batches."""

    kind: Literal["go"] = "go"


class Reduce(Message):
    """Every rank that holds a term of these is told the same. Each answers with a new offer."""

    kind: Literal["reduce"] = "reduce"
    names: tuple[str, ...]


class Write(Message):
    """Comes with the result buffer, and says at which byte each wanted piece goes."""

    kind: Literal["write"] = "write"
    offsets: dict[str, int]


class Train(Message):
    """Comes with all replicas' batches, the sample's indices and the trajectory's buffer.

    For an audit, a fourth buffer takes all the final weights, and a fifth AdamW's second moments.
    """

    kind: Literal["train"] = "train"
    recipe: Recipe
    seed: int
    counts: tuple[int, ...]
    """The sample's size in each weight, then in the last row of logits."""


class Replay(Message):
    """Comes with the batches, the tally's buffer, and then buffers that each hold a whole model.

    Those are the reference's second moments, its final weights, and each audited run's.
    """

    kind: Literal["replay"] = "replay"
    seed: int


class Trace(Message):
    """Comes with a buffer, in which the rank notes what its modules compute from now on."""

    kind: Literal["trace"] = "trace"
    size: int
    """Of the buffer."""
    inside_layers: bool


class GpuRates(Message):
    """FLOPs or bytes per second."""

    matmul: float
    attention: float
    float32: float
    memory: float
    launch_seconds: float


class Fake(Message):
    """Comes with a journal. From here on tensors are fake, and time is counted, not taken."""

    kind: Literal["fake"] = "fake"
    gpu: GpuRates | None


class DryRun(Message):
    """Comes with batches."""

    kind: Literal["dry_run"] = "dry_run"
    name: str
    text: str
    steps: int


class Usage(Message):
    """What a rank used in a dry run."""

    kind: Literal["usage"] = "usage"
    flops: Amount
    traffic: Amount
    peak_bytes: Amount
    peak_line: Extent
    result_bytes: Amount


class Hello(Message):
    kind: Literal["hello"] = "hello"
    layout: Layout
    hardware: str
    software: str


class Rate(Message):
    kind: Literal["rate"] = "rate"
    per_second: float
    share_of_cores: float = 1
    """How much of the cores' time a measurement of the peak got."""


class Offer(Message):
    """What a rank holds after `inner_steps`."""

    kind: Literal["offer"] = "offer"
    total_tokens: Annotated[int, Field(ge=-(1 << 62), le=1 << 62)] | None
    final_loss: float | None
    logits: Logits | None
    state: Annotated[tuple[Piece, ...], Field(fail_fast=True)]
    wider_dtype: bool = False
    """Some weight came in more bits than the benchmark's dtype has. It informs a message only."""
    unreduced: Annotated[tuple[Unreduced, ...], Field(fail_fast=True)] = ()
    """These are left out of the other fields."""


class Done(Message):
    kind: Literal["done"] = "done"


Cause = Literal[
    "exception",
    "out_of_memory",
    "scratch_full",
    "invalid_return_type",
    "model",
    "no_gpu",
    "needs_gpu",
]


class Crash(Message):
    kind: Literal["crash"] = "crash"
    cause: Cause
    summary: str
    traceback: str
    line: Extent | None


class Exited(Message):
    """From the launcher: a rank's process ended. A negative status is a signal."""

    kind: Literal["exited"] = "exited"
    rank: Extent
    status: Annotated[int, Field(ge=-255, le=255)]


Command = (
    Launch
    | MeasurePeak
    | MeasureLink
    | MeasureLatency
    | InstallHooks
    | WarmUp
    | UnpackCompiled
    | PackCompiled
    | Load
    | Go
    | Reduce
    | Write
    | Train
    | Replay
    | Trace
    | Fake
    | DryRun
)
Reply = Hello | Rate | Usage | Offer | Done | Crash | Exited
COMMANDS: TypeAdapter[Command] = TypeAdapter(Annotated[Command, Field(discriminator="kind")])
REPLIES: TypeAdapter[Reply] = TypeAdapter(Annotated[Reply, Field(discriminator="kind")])
