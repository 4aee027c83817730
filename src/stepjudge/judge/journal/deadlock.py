"""Telling a deadlock from a run that is only slow, and describing it."""

from collections.abc import Callable

from stepjudge.judge.journal.blocked import blocked_ranks
from stepjudge.judge.journal.causes import Scene, likely_cause
from stepjudge.judge.journal.matching import MESSAGES, Matching, participants
from stepjudge.judge.journal.reading import Journals
from stepjudge.judge.journal.wording import action, name_ranks, on_group, place
from stepjudge.protocol.journal import Op

SUSPECT_SECONDS, SILENT_SECONDS = 4, 3
UNSURE_SECONDS = 60
"""Longer than a GPU takes for the work and the transfers that a host can have queued."""
# Torch's own heartbeats cross the link too.
_CHATTER_BYTES = 32 << 10


class Watch:
    """A deadlock needs three things. Every rank that has not returned stands still, the journals
    show that no rank's call can ever end, and the link is silent.

    It is asked several times a second while the clock runs, so they are tested cheapest first.
    """

    def __init__(
        self, journals: Journals, file: str, link_bytes: Callable[[], int | None], on_gpu: bool
    ) -> None:
        self._journals, self._file = journals, file
        self._link_bytes, self._on_gpu = link_bytes, on_gpu
        self._state: object = None
        self._scene: Scene | None = None
        self._counted: tuple[int, int | None] | None = None

    def __call__(self, running: list[int]) -> str | None:
        headers = {rank: self._journals.header(rank) for rank in running}
        still = min((header.still for header in headers.values()), default=0)
        if still < SUSPECT_SECONDS:
            self._counted = None
            return None
        if (state := [(r, h.calls, h.waiting) for r, h in headers.items()]) != self._state:
            matching = Matching(self._journals.read())
            blocked = blocked_ranks(matching, running, self._on_gpu)
            self._scene = Scene(matching, self._file, blocked) if list(blocked) == running else None
            self._state, self._counted = state, None
        scene = self._scene
        return _describe(scene) if scene and self._silent(scene, still) else None

    def _silent(self, scene: Scene, still: int) -> bool:
        if self._counted and still < self._counted[0] + SILENT_SECONDS:
            return False
        before, self._counted = self._counted, (still, sent := self._link_bytes())
        if before is None or (sent or 0) - (before[1] or 0) > _CHATTER_BYTES:
            return False
        # A host may be waiting for a transfer that is not counted, or for its default stream's
        # work while another stream is rightly ahead of its peers.
        aside = any(call.wait_stream for call, _ in scene.blocked.values())
        return still >= UNSURE_SECONDS or not (self._on_gpu and (sent is None or aside))


def _describe(scene: Scene) -> str:
    lines = []
    for rank, log in enumerate(scene.matching.logs):
        if rank not in scene.blocked:
            lines.append(f"rank {rank} has returned from inner_steps")
            continue
        call, absent = scene.blocked[rank]
        text = f"rank {rank} waits at {place(scene.file, call.wait_line or log.header.line)}"
        text += f" in {action(call)}" + f" {on_group(call)}" * (call.op != Op.new_group)
        if call.op not in MESSAGES and (others := set(participants(rank, call)) - {rank}):
            text += f", for {name_ranks(absent)}" if absent else f", with {name_ranks(others)}"
        lines.append(text)
    return "\n".join([*lines, f"Likely cause: {likely_cause(scene)}"])
