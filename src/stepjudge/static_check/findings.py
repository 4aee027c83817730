"""What the static check found, and the one error that reports it all."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.contract.text import one_line

MAX_SHOWN = 30
MAX_STORED = 1000


@dataclass(frozen=True)
class Finding:
    code: ErrorCode
    line: int
    """1 when the finding is about the whole file."""

    name: str
    """What is at fault: `os.system`, `pp_size`, `inner_steps`."""

    reason: str
    """What is wrong and what to do, complete without the name."""


def refusal(file_name: str, findings: Iterable[Finding]) -> Failure:
    codes = list(ErrorCode)  # The most basic come first.
    ordered = sorted(dict.fromkeys(findings), key=lambda f: (codes.index(f.code), f.line))
    stored = [
        Finding(f.code, f.line, one_line(f.name, 120), one_line(f.reason, 400))
        for f in ordered[:MAX_STORED]
    ]
    file_name = one_line(file_name, 130)
    lines = [f"{file_name}:{f.line}: {f.reason}" for f in stored[:MAX_SHOWN]]
    if len(ordered) > MAX_SHOWN:
        lines.append(f"{file_name}: and {len(ordered) - MAX_SHOWN:,} more.")
    return stored[0].code("\n".join(lines), findings=[asdict(f) for f in stored])
