"""The one place that decides whose fault a sandbox's failure is.

The rule is about time, not content. Until a submission's text has been sent in, the sandbox runs
only our code. From then on, whatever comes out of it is the submission's doing.
"""

import re
import signal
from dataclasses import dataclass
from typing import Any

from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.contract.text import plain
from stepjudge.protocol.messages import Crash

_USES_OPTIMIZER = re.compile(
    r"'NoneType' object has no attribute '(step|zero_grad|param_groups|state|defaults)'"
)


@dataclass(frozen=True)
class Activity:
    """What the ranks were asked to do."""

    during: str
    code: ErrorCode
    """For a failure that has no better one."""
    submission: str | None = None
    """The file's name, once it is inside."""
    rehearsal: bool = False

    def crashed(self, rank: int | None, crash: Crash) -> Failure:
        summary = plain(crash.summary, 2000)
        details = {"rank": rank, "line": crash.line, "traceback": plain(crash.traceback, 20000)}
        if self.submission is None and crash.cause == "model":
            return ErrorCode.model_load_failed(f"The benchmark's model is unusable: {summary}")
        if self.submission is None and crash.cause == "no_gpu":
            return ErrorCode.no_gpu(summary)
        place = f"{self.submission}:{crash.line}: " if self.submission and crash.line else ""
        if self.rehearsal and crash.cause == "needs_gpu":  # A rehearsal has no score to protect.
            message = f"{place}this needs a GPU, and a rehearsal has no stand-in for it: {summary}"
            advice = "That says nothing against the file. Judge it on a GPU."
            return ErrorCode.cannot_rehearse(f"{message}\n{advice}", **details)
        message = f"{place}{_who(rank)} failed {self.during}: {summary}"
        if _USES_OPTIMIZER.search(summary):
            message += "\nThe optimizer argument is always None. Create your own in inner_steps."
        if "No backend type associated with device type cpu" in summary:
            message += "\nNCCL can't send a CPU tensor. Create it with device=device, or move it."
        if crash.cause == "needs_gpu":
            message += "\nThese ranks have no GPU. Try a file written for CUDA with --rehearse."
        elif self.rehearsal:
            message += "\nIf that relies on is_cuda or on production's shapes, only a GPU can tell."
        if crash.cause == "scratch_full":
            message += "\nThe sandbox's /tmp or /dev/shm is full."
        specific = crash.cause in ("out_of_memory", "scratch_full", "invalid_return_type")
        return self._failure(ErrorCode[crash.cause] if specific else None, message, **details)

    def ended(self, rank: int | None, status: int | None, output: str) -> Failure:
        if status is None:
            how = "went away"
        elif status < 0:
            how = f"was killed by signal {-status} ({_signal_name(-status)})"
        else:
            how = f"exited with status {status}"
        message = f"{_who(rank)} {how} {self.during}."
        if self.submission is None and output.strip():
            message += f" Its last output:\n{output.strip()[-1500:]}"
        return self._failure(None, message, rank=rank)

    def garbled(self, rank: int | None, what: str) -> Failure:
        message = f"{_who(rank)} sent the judge {what} {self.during}."
        return self._failure(ErrorCode.protocol_violation, message, rank=rank)

    def breached(self, breach: Failure) -> Failure:
        message = f"{breach.message.removesuffix('.')} {self.during}."
        return self._failure(ErrorCode[breach.code], message)

    def timed_out(self, ranks: list[int], limit: str) -> Failure:
        late = f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}" if ranks else _who(None)
        return self._failure(
            ErrorCode.timeout, f"Time ran out {self.during} ({limit}), waiting for {late}."
        )

    def deadlocked(self, diagnosis: str) -> Failure:
        return self._failure(ErrorCode.deadlock, f"No rank can go on {self.during}.\n{diagnosis}")

    def _failure(self, code: ErrorCode | None, message: str, **details: Any) -> Failure:
        return (code if code and self.submission else self.code)(message, **details)


def _who(rank: int | None) -> str:
    return "the sandbox" if rank is None else f"rank {rank}"


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), "unknown")
