"""Where a run's bytes and seconds went. None of it decides a score."""

from typing import Literal, NamedTuple

from pydantic import BaseModel
from typing_extensions import TypedDict

SpanKind = Literal["compute", "communication", "idle"]


class LedgerRow(BaseModel):
    rank: int
    operation: str
    group: str
    calls: int
    bytes: int
    """The tensors' whole size: an all-gather's output, a reduce-scatter's input."""
    sent_bytes: int
    """The least that this rank must send for them."""
    wait_seconds: float | None
    """On CUDA only a profile has it."""


class RankBytes(BaseModel):
    """The kernel's counts at one rank's port of the switch, with headers."""

    rank: int
    sent_bytes: int
    received_bytes: int


class Communication(TypedDict, total=False):
    """A key is absent if the run didn't come that far, and null if nothing could count it."""

    bytes_per_second: float
    link_bytes: int | None
    ranks: list[RankBytes]
    nvlink_bytes: int | None
    ledger: list[LedgerRow]


class Span(NamedTuple):
    """Microseconds from the first rank's start. Time outside every span is compute too."""

    start: int
    end: int
    kind: SpanKind
    name: str
    line: int


class Lane(BaseModel):
    rank: int
    compute: float
    communication: float
    idle: float
    peak_memory: int
    spans: list[Span]


class Profile(BaseModel):
    seconds: float
    bubble_share: float
    slowest_rank: int
    lanes: list[Lane]
    trace: str | None = None
    """Where the command line saved it for Perfetto."""
