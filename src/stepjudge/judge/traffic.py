"""What crossed the link in the timed section, and what went around it. Both are read outside."""

from collections.abc import Iterator
from contextlib import contextmanager

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.profile import RankBytes
from stepjudge.contract.verdict import Diagnostics
from stepjudge.judge.session import Session
from stepjudge.protocol.messages import MeasureLink, Rate
from stepjudge.sandbox.base import SandboxInstance
from stepjudge.sandbox.gpus import Gpus, NoReading

# The driver's own housekeeping is far below this, and one step's activations far above.
_NVLINK_NOISE_BYTES = 16 << 20
_LEAST_SHARE = 0.8


def measure_link(session: Session, notes: Diagnostics) -> None:
    """Before the file goes in. On an isolated link, a host that is too slow would set the score.

    There all ranks send at once, since each port takes the CPU's time as well.
    """
    if len(session.ranks) > 1:
        link = session.sandbox.spec.link
        expected = _LEAST_SHARE * link.bits_per_second / 8 if link.isolated else 0
        command = MeasureLink(expected=expected, ring=link.isolated)
        rate = session.ask_all(command, Rate)[0].per_second
        notes.communication["bytes_per_second"] = rate
        if rate < expected:
            raise ErrorCode.link_too_slow(
                f"When all ranks send, this host carries {8 * rate / 1e6:,.0f} Mbit/s for each on "
                f"{link}, which is under {_LEAST_SHARE:.0%} of it. Stop what else runs here, give "
                "it more cores, or choose a slower link."
            )


@contextmanager
def metered(sandbox: SandboxInstance, notes: Diagnostics) -> Iterator[None]:
    gpus = sandbox.spec.gpus
    before, nvlink = sandbox.port_bytes(), _nvlink(gpus, notes)
    yield
    after = sandbox.port_bytes()
    ports = [
        RankBytes(rank=rank, sent_bytes=b.sent - a.sent, received_bytes=b.received - a.received)
        for rank, (a, b) in enumerate(zip(before, after, strict=False))
    ]
    notes.communication["link_bytes"] = sum(port.sent_bytes for port in ports) if ports else None
    if sandbox.spec.link.isolated:
        notes.communication["ranks"] = ports
    if gpus:
        now = None if nvlink is None else _nvlink(gpus, notes)
        sent = None if nvlink is None or now is None else now - nvlink
        notes.communication["nvlink_bytes"] = sent
        if sent and sent > _NVLINK_NOISE_BYTES and sandbox.spec.link.kind != "unthrottled":
            notes.flags.append(f"{sent / 1e6:,.0f} MB went over NVLink, around the throttled link.")


def _nvlink(gpus: Gpus | None, notes: Diagnostics) -> int | None:
    try:
        return gpus.nvlink_bytes() if gpus else None
    except NoReading as reason:
        notes.notices.append(f"NVLink traffic was not measured: {reason}.")
        return None
