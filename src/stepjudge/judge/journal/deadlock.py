"""Telling a deadlock from a run that is only slow, and describing it."""

from collections.abc import Callable
from operator import sub

from stepjudge.judge.journal.blocked import Blocked, blocked_ranks
from stepjudge.judge.journal.causes import Scene, likely_cause
from stepjudge.judge.journal.matching import MESSAGES, Matching, participants
from stepjudge.judge.journal.reading import Journals
from stepjudge.judge.journal.wording import action_on_group, name_ranks, place

SUSPECT_SECONDS, SILENT_SECONDS = 4, 3
UNSURE_SECONDS = 60
"""Longer than a GPU takes for the work and the transfers that a host can have queued."""
UNPROVEN_SECONDS = 20
"""So long a silence shows that gloo will never end a call, though it has all its partners."""
# Torch's own heartbeats cross the link too.
_CHATTER_BYTES = 32 << 10


class Watch:
    """A deadlock needs three things. Every thread of every rank stands still, the journals
    show that no thread's call can ever end, and the link is silent.

    It is asked several times a second while the clock runs, so they are tested cheapest first.
    """

    def __init__(
        self, journals: Journals, file: str, link_bytes: Callable[[], int | None], on_gpu: bool
    ) -> None:
        self._journals, self._file = journals, file
        self._link_bytes, self._on_gpu = link_bytes, on_gpu
        self._state: object = None
        self._scene: Scene | None = None
        self._counted: tuple[list[int], int | None] | None = None

    def __call__(self, running: list[int]) -> str | None:
        # A rank that has returned counts too, since a thread of its may have something to send.
        ranks = range(len(self._journals.descriptors))
        headers = [self._journals.header(rank) for rank in ranks]
        stills = [header.still for header in headers]
        if not running or min(stills) < SUSPECT_SECONDS:
            self._counted = None
            return None
        places = [(h.calls, h.waiting, self._journals.threads(r)) for r, h in enumerate(headers)]
        if (state := (running, places)) != self._state:
            matching = Matching(self._journals.read())
            blocked = blocked_ranks(matching, running, self._on_gpu)
            self._scene = Scene(matching, self._file, blocked) if list(blocked) == running else None
            self._state, self._counted = state, None
        scene = self._scene
        return _describe(scene) if scene and self._silent(scene, stills) else None

    def _silent(self, scene: Scene, stills: list[int]) -> bool:
        waits = [blocked for threads in scene.blocked.values() for blocked in threads]
        proven = all(blocked.proven for blocked in waits)
        # On each rank's own clock, which stops while a thread that computes holds the GIL.
        seconds = SILENT_SECONDS if proven else UNPROVEN_SECONDS
        if self._counted and min(map(sub, stills, self._counted[0])) < seconds:
            return False
        before, self._counted = self._counted, (stills, sent := self._link_bytes())
        if before is None or (sent or 0) - (before[1] or 0) > _CHATTER_BYTES:
            return False
        if not self._on_gpu:
            return proven or sent is not None
        # A host may be waiting for a transfer that is not counted, or for its default stream's
        # work while another stream or thread is rightly ahead of its peers.
        aside = any(blocked.call.wait_stream or blocked.in_background for blocked in waits)
        return min(stills) >= UNSURE_SECONDS or not (sent is None or aside)


def _describe(scene: Scene) -> str:
    lines = []
    for rank, log in enumerate(scene.matching.logs):
        if not (threads := scene.blocked.get(rank)):
            lines.append(f"rank {rank} has returned from inner_steps")
            continue
        if threads[0].in_background:
            lines.append(f"rank {rank} waits at {place(scene.file, log.header.line)} for a thread")
        lines += [_describe_wait(rank, blocked, scene.file) for blocked in threads]
    return "\n".join([*lines, f"Likely cause: {likely_cause(scene)}"])


def _describe_wait(rank: int, blocked: Blocked, file: str) -> str:
    call, absent = blocked.call, blocked.absent
    who = f"a thread of rank {rank}" if blocked.in_background else f"rank {rank}"
    # A thread may have been started on torch's own function, and have no line of the file's.
    line = call.wait_line or blocked.line or call.line
    text = f"{who} waits at {place(file, line)} in {action_on_group(call)}"
    if call.op not in MESSAGES and (others := set(participants(rank, call)) - {rank}):
        text += f", for {name_ranks(absent)}" if absent else f", with {name_ranks(others)}"
    return text
