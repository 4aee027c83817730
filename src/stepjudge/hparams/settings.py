"""The benchmark's settings. Each has one default, here, and docs/hparams.md lists them."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from stepjudge.hparams.link import Link
from stepjudge.protocol.messages import Device, Dtype

_DEVICE_DEFAULTS = {
    "cpu": {
        "dtype": "float32",
        "link": "shaped:200mbit",
        "gradient_checkpointing": False,
        "host_tolerance": 0.25,
    },
    "cuda": {
        "dtype": "bfloat16",
        "link": "pcie",
        "gradient_checkpointing": True,
        "host_tolerance": 0.03,
    },
}


def _bytes(value: object) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", value.strip().lower())
    if not match:
        raise ValueError('expected a size such as "512m" or "64g"')
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


Size = Annotated[int, BeforeValidator(_bytes), Field(ge=1 << 20)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Beta = Annotated[float, Field(ge=0, lt=1)]
Name = Annotated[str, Field(min_length=1)]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        validate_default=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )


class Resources(Settings):
    """What one evaluation may use, in any sandbox."""

    num_gpus: Annotated[int, Field(ge=1, le=64)] = 4
    """The number of ranks: GPUs on CUDA, processes on the CPU."""
    gpu_ids: tuple[Annotated[str, BeforeValidator(str), Field(pattern=r"^(\d+|GPU-.+)$")], ...] = ()
    """Which GPUs, by index or UUID. Without any, `CUDA_VISIBLE_DEVICES`, or else the first ones."""
    share_gpu: bool = False
    """All ranks use one GPU. It tests correctness only, so such runs are unranked."""
    memory_limit: Size = 320 << 30
    """Host memory for all ranks together."""
    shm_size: Size = 64 << 30
    """The size of `/dev/shm`."""
    scratch_size: Size = 8 << 30
    """The size of `/tmp`, which holds the compile caches."""
    output_limit: Size = 64 << 20
    """How much the ranks may print."""
    process_limit: Count = 4096
    """Processes and threads for all ranks together."""


class Optimizer(Settings):
    """A submission makes its own optimizer, so publish any change to these."""

    name: Literal["adamw", "sgd"] = "adamw"
    """`adamw`, or `sgd`, which has no momentum."""
    lr: Positive = 1e-4
    """The learning rate."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.1
    """Decoupled weight decay, on every parameter."""
    betas: tuple[Beta, Beta] = (0.9, 0.95)
    """The decay rates of AdamW's two moments."""

    @model_validator(mode="after")
    def _betas_are_adamws(self) -> Self:
        if self.name == "sgd" and self.betas != Optimizer.model_fields["betas"].default:
            raise ValueError("sgd has no momentum, so it takes no betas")
        return self

    @model_serializer(mode="wrap")
    def _only_what_counts(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """AdamW goes unnamed: seasons are keyed by this, and older clients refuse unknown keys."""
        values: dict[str, Any] = dump(self)
        values.pop("name" if self.name == "adamw" else "betas", None)
        return values

    @property
    def torch_name(self) -> str:
        return {"adamw": "AdamW", "sgd": "SGD"}[self.name]

    @property
    def arguments(self) -> str:
        """As a file would write them."""
        return ", ".join(f"{k}={v}" for k, v in self.model_dump(exclude={"name"}).items())


class Verification(Settings):
    """Crusades' thresholds, enforced beside stepjudge's own checks."""

    max_loss_difference: Positive | None = None
    """The most that the final loss may differ from the reference's."""
    min_params_changed_ratio: Fraction | None = None
    """The least share of the weights that must move by more than 1e-6."""
    weight_relative_error_max: Positive | None = None
    """The largest ‖w − w_ref‖ / ‖w_ref‖."""
    timer_divergence_threshold: Any = None


class Mfu(Settings):
    gpu_peak_tflops: Positive | None = None
    """One GPU's dense bf16 peak. Needed for an unknown GPU; within 5% of a known one's."""
    cpu_peak_tflops: Positive | None = None
    """One CPU rank's peak. Without one, it is measured once and then kept."""
    max_plausible_mfu: Positive | None = None
    """A higher MFU, in percent, is rejected."""
    min_mfu: Annotated[float, Field(ge=0)] | None = None
    """A lower MFU, in percent, is rejected."""


class StaticCheck(Settings):
    forbidden: tuple[Name, ...] = ()
    """Dotted names to refuse, beside the default policy's."""
    allowed: tuple[Name, ...] = ()
    """Dotted names to exempt from the default policy."""


class Reference(Settings):
    micro_batch_tokens: Count = 2048
    """Tokens in a reference rank's forward pass, one row at least. Lower it to save memory."""
    cache_size: Size = 8 << 30
    """Disk space for cached references. The least recently used go first."""


class AdaptiveThreshold(Settings):
    base_threshold: Annotated[float, Field(ge=0)] = 0.01
    """Competition: the least relative gain that takes the crown."""
    decay_percent: Fraction = 0.05
    """Competition: the fraction of a raised threshold's excess that goes in each interval."""
    decay_interval_blocks: Count = 100
    """Competition: that interval."""
    max_threshold: Positive | None = None
    """Competition: the most that a large gain raises the threshold to."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.max_threshold is not None and self.max_threshold < self.base_threshold:
            raise ValueError("max_threshold is below base_threshold")
        return self


class TitleMatchRules(Settings):
    margin: Fraction = 0.03
    """Competition: how far under the bar a score may be, and still earn a title match."""
    max_pairs: Annotated[int, Field(ge=3, le=200)] = 20
    """Competition: after so many pairs of runs with no clear answer, the holder keeps the crown."""


class Review(Settings):
    """A reading of each submission by a language model, whose key is `STEPJUDGE_REVIEW_KEY`."""

    url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    """Competition: an OpenAI-compatible base URL, up to `/v1`. Without one there is no review."""
    model: Name | None = None
    """Competition: the model to ask."""
    timeout: Positive = 120
    """Competition: seconds until the review fails open."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.url and not self.model:
            raise ValueError("a url needs a model")
        return self


class Storage(Settings):
    database_url: Name | None = None
    """An SQLite or PostgreSQL URL. `STEPJUDGE_DATABASE_URL` overrides it."""


class Hparams(Settings):
    """A benchmark. A field without a docstring is one of Crusades' that has no use here."""

    device: Device = "cuda"
    """`cuda` (NCCL) or `cpu` (gloo)."""
    dtype: Dtype
    """`bfloat16` or `float32`, for parameters and optimizer state."""
    link: Annotated[str, AfterValidator(lambda text: str(Link.parse(text)))]
    """`isolated:RATE`, `shaped:RATE`, `pcie` or `unthrottled`."""
    gradient_checkpointing: bool
    """Whether the model arrives with gradient checkpointing on."""

    benchmark_model_name: Name | None = None
    """A causal LM on the Hugging Face hub, or a folder with its `config.json`."""
    benchmark_model_config: dict[str, Any] | None = None
    """The contents of a `config.json`. With a model name too, these keys override that model's."""
    benchmark_model_init: Literal["random", "plain", "pretrained"] = "random"
    """`random` is conditioned, `plain` is transformers' own, and `pretrained` is from its files."""
    benchmark_relabel_rows: bool
    """Whether each row's tokens are renamed at random."""
    benchmark_tokenizer_name: Name | None = None
    """A name under `tokenizers/`, a folder or a hub name. Without one, the model's own."""
    benchmark_dataset_name: Name
    """`python-docs`, a file or folder of texts or tables, or a hub data set[:subset]."""
    benchmark_dataset_split: Name = "train"
    """The split of a hub data set, or of a folder that has splits."""
    benchmark_dataset_column: Name = "text"
    """The column or JSON key that holds the documents."""
    benchmark_data_samples: Count = 10000
    """The most rows to pack from the corpus."""
    benchmark_master_seed: int = 42
    """The seed of a local run without `--seed`."""
    benchmark_sequence_length: Annotated[int, Field(ge=2)] = 1024
    """Tokens in a row. The model sees one fewer."""
    benchmark_batch_size: Count = 16
    """Rows in one replica's batch."""

    eval_steps: Count = 20
    """Timed steps."""
    eval_timeout: Positive = 3600
    """Seconds for a submission's warm-up and timed steps together, and for each trusted run."""
    ready_timeout: Positive = 120
    """Seconds for the ranks to load the real weights after the warm-up."""

    evaluation_runs: Count = 2
    """Competition: runs for each submission."""
    min_success_rate: Fraction = 0.3
    """Competition: the least share of those runs that must not crash or time out."""
    block_time: Positive = 12
    """Competition: seconds in a block."""
    min_blocks_between_commits: Annotated[int, Field(ge=0)] = 360
    """Competition: a miner's wait between submissions."""
    uploads_per_minute: Count = 120
    """Competition: the most files that one token may send in a minute, refused ones included."""
    retry_seconds: Positive = 30
    """Competition: the wait after the host's first fault. It grows fourfold with each retry."""
    known_file: Name | None = None
    """Competition: an honest file to try the benchmark and hosts with. By default a starter."""
    host_check_seconds: Positive = 21600
    """Competition: the time between a remote host's runs of the known file."""
    host_tolerance: Positive
    """Competition: the fraction by which a host's time for that file may be off the standard."""
    host_timeout: Positive = 60
    """Seconds for which a remote host may fail to answer before it counts as lost."""
    notes: str | None = None
    """Free text, since JSON has no comments."""

    docker: Resources = Field(default_factory=Resources)
    optimizer: Optimizer = Field(default_factory=Optimizer)
    verification: Verification = Field(default_factory=Verification)
    mfu: Mfu = Field(default_factory=Mfu)
    static_check: StaticCheck = Field(default_factory=StaticCheck)
    reference: Reference = Field(default_factory=Reference)
    adaptive_threshold: AdaptiveThreshold = Field(default_factory=AdaptiveThreshold)
    title_match: TitleMatchRules = Field(default_factory=TitleMatchRules)
    review: Review = Field(default_factory=Review)
    storage: Storage = Field(default_factory=Storage)

    netuid: Any = None
    burn_rate: Any = None
    burn_uid: Any = None
    set_weights_interval_blocks: Any = None
    reveal_blocks: Any = None
    code_fetch_timeout: Any = None
    max_evaluated_urls: Any = None
    payment: Any = None
    basilica: Any = None

    @staticmethod
    def defaults_for(given: dict[str, Any]) -> dict[str, Any]:
        """The defaults that depend on the device, or on the weights."""
        relabel = given.get("benchmark_model_init", "random") == "random"
        device = "cpu" if given.get("device") == "cpu" else "cuda"
        return _DEVICE_DEFAULTS[device] | {"benchmark_relabel_rows": relabel}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.benchmark_model_name is None:
            if "model_type" not in (self.benchmark_model_config or {}):
                raise ValueError(
                    "set benchmark_model_name, or benchmark_model_config with a model_type"
                )
            if self.benchmark_tokenizer_name is None:
                raise ValueError("an inline model has no tokenizer: set benchmark_tokenizer_name")
            if self.benchmark_model_init == "pretrained":
                raise ValueError("pretrained weights need a benchmark_model_name")
        if self.link == "pcie" and self.device == "cpu":
            raise ValueError(
                "the pcie link needs GPUs: on the CPU use isolated:RATE or shaped:RATE"
            )
        if (self.mfu.min_mfu or 0) > (self.mfu.max_plausible_mfu or float("inf")):
            raise ValueError("mfu.min_mfu is above mfu.max_plausible_mfu, so nothing could pass")
        return self

    @property
    def ranks(self) -> int:
        return self.docker.num_gpus

    @property
    def replica_tokens(self) -> int:
        """What one replica trains on in the timed steps."""
        return self.benchmark_batch_size * self.benchmark_sequence_length * self.eval_steps
