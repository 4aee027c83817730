"""One evaluation's output."""

import math
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, computed_field

from stepjudge.contract.errors import Failure, Owner
from stepjudge.contract.limits import Limits
from stepjudge.contract.profile import Communication, LedgerRow, Profile
from stepjudge.contract.text import plain
from stepjudge.protocol.messages import Mode

# JSON has no NaN or infinity, so a figure that was one comes back as null.
Figure = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]


class Check(BaseModel):
    """A measured value and its limit: an upper one, unless `at_least`."""

    model_config = ConfigDict(frozen=True)

    name: str
    value: Figure
    limit: Figure
    at_least: bool = False
    subject: str | None = None
    """The tensor or step that gave the value."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        # Written so that a NaN fails either way.
        return self.value >= self.limit if self.at_least else self.value <= self.limit


class Audit(BaseModel):
    """What the audit saw. The check named `audit` holds its worst value."""

    rows: list[list[Figure]]
    """By step and row: the share of the row's gradient that the weights lack, give or take noise.

    The replicas' rows follow one another.
    """
    steps: list[Figure]
    """By step: the worst value of any view, divided by its limit."""
    findings: list[str] = Field(default_factory=list)
    not_audited: list[str] = Field(default_factory=list)
    """Weights, with * for a layer's number."""


class Explanation(BaseModel):
    """Where a file first departs from the reference. It informs, and decides nothing."""

    step: int | None = None
    """From 1."""
    module: str | None = None
    """Its Hugging Face name."""
    causes: list[str] = Field(default_factory=list)
    """Sentences, the likeliest first."""
    unseen: list[str] = Field(default_factory=list)
    """Sentences on what could not be compared."""


class Diagnostics(BaseModel):
    """What is known of a run so far. A failure adds its own details."""

    model_config = ConfigDict(extra="allow")

    strategy: dict[str, int] = Field(default_factory=dict)
    sandbox: str | None = None
    image: str | None = None
    link: str | None = None
    season: str | None = None
    hardware: str | None = None
    software: str | None = None
    """The versions that the ranks ran, and a hash of stepjudge's own code."""
    peak_tflops: float | None = None
    """For each rank."""
    parameters: int | None = None
    active_parameters: int | None = None
    """Those that a token goes through, from which the MFU is counted."""
    reference_cached: bool | None = None
    calibrated: bool = False
    limits: dict[int, Limits] | None = None
    """A season's, by `dp_size`, if this run was to measure them."""
    checks: list[Check] = Field(default_factory=list)
    phases: dict[str, float] = Field(default_factory=dict)
    """Seconds. `steps` and `handover` are the timed section."""
    handover_share: float | None = None
    communication: Communication = Field(default_factory=Communication)
    notices: list[str] = Field(default_factory=list)
    flags: list[str] = Field(default_factory=list)
    """What the operator should look into. A flag never rejects."""
    ranked: bool = True
    """False when the score means nothing, as when ranks share a GPU."""
    mode: Mode = "score"
    profile: Profile | None = None
    audit: Audit | None = None
    likely_cause: str | None = None
    """Of a wrong result, where the evidence fits one. The error has it too."""
    explanation: Explanation | None = None
    stand_ins: list[str] = Field(default_factory=list)
    """What a rehearsal put in the place of CUDA."""
    output: str = ""
    """The end of what the ranks printed."""

    @property
    def ledger(self) -> list[LedgerRow]:
        return self.communication.get("ledger", [])


class Verdict(BaseModel):
    success: bool = False
    error_code: str | None = None
    error: str | None = None
    fault: Owner | None = None
    seed: str | None = None
    mfu: float = 0.0
    mfu_matmul: float = 0.0
    tps: float = 0.0
    total_tokens: int = 0
    """Unique tokens, over all replicas."""
    wall_time_seconds: float = 0.0
    diagnostics: Diagnostics = Field(default_factory=Diagnostics)

    def failed(self, failure: Failure) -> "Verdict":
        """The one place where a failure becomes a verdict."""
        return Verdict(
            error_code=failure.code,
            error=plain(failure.message),
            fault=failure.owner,
            seed=self.seed,
            wall_time_seconds=self.wall_time_seconds,
            diagnostics=self.diagnostics.model_copy(update=failure.details),
        )

    @property
    def exit_code(self) -> int:
        return self.fault.exit_code if self.fault else 0
