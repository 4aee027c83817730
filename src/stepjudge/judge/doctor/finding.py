"""What the doctor says about one part of a host."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from stepjudge.contract.errors import Failure
from stepjudge.sandbox.gpus import NoReading

State = Literal["ok", "note", "problem"]


@dataclass(frozen=True)
class Finding:
    part: str
    state: State
    """A note limits what the host can do. A problem keeps it from judging this benchmark."""
    detail: str


def guarded(part: str, findings: Iterator[Finding]) -> Iterator[Finding]:
    """A failure is one more finding, so that it hides none about the other parts."""
    try:
        yield from findings
    except Failure as failure:
        yield Finding(part, "problem", failure.message)
    except NoReading as reason:
        yield Finding(part, "problem", f"{reason}. Check NVIDIA's driver.")
