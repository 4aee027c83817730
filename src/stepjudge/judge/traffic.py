"""What crossed the link in the timed section, and what went around it. Both are read outside."""

from collections.abc import Iterator
from contextlib import contextmanager

from stepjudge.contract.verdict import Diagnostics
from stepjudge.sandbox.base import SandboxInstance
from stepjudge.sandbox.gpus import Gpus, NoReading

# The driver's own housekeeping is far below this, and one step's activations far above.
_NVLINK_NOISE_BYTES = 16 << 20


@contextmanager
def metered(sandbox: SandboxInstance, notes: Diagnostics) -> Iterator[None]:
    gpus = sandbox.spec.gpus
    link, nvlink = sandbox.link_bytes(), _nvlink(gpus, notes)
    yield
    notes.communication["link_bytes"] = _since(link, sandbox.link_bytes())
    if gpus:
        sent = None if nvlink is None else _since(nvlink, _nvlink(gpus, notes))
        notes.communication["nvlink_bytes"] = sent
        if sent and sent > _NVLINK_NOISE_BYTES and sandbox.spec.link.kind != "unthrottled":
            notes.flags.append(f"{sent / 1e6:,.0f} MB went over NVLink, around the throttled link.")


def _nvlink(gpus: Gpus | None, notes: Diagnostics) -> int | None:
    try:
        return gpus.nvlink_bytes() if gpus else None
    except NoReading as reason:
        notes.notices.append(f"NVLink traffic was not measured: {reason}.")
        return None


def _since(before: int | None, after: int | None) -> int | None:
    return None if before is None or after is None else after - before
