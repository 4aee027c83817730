"""A host's jobs: one at a time, each once, and their verdicts kept for another reading."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import SimpleQueue

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.job import Job
from stepjudge.fleet.worker.judge_process import JudgeProcess
from stepjudge.fleet.worker.messages import HOLD_SECONDS, Order, Progress

log = logging.getLogger("stepjudge")
_KEPT_JOBS = 64


@dataclass
class _Entry:
    asked: Job
    admitted: Order
    progress: Progress = field(default_factory=Progress)


class Worker:
    def __init__(self, admit: Callable[[Job], Job] = lambda job: job) -> None:
        """`admit` returns a job as it may run here, or raises."""
        self._admit = admit
        self._entries: dict[str, _Entry] = {}
        self._changed = threading.Condition()
        self._next: SimpleQueue[_Entry] = SimpleQueue()
        self._judge = JudgeProcess()
        threading.Thread(target=self._work, daemon=True).start()

    def busy(self) -> bool:
        with self._changed:
            return any(entry.progress.result is None for entry in self._entries.values())

    def post(self, order: Order) -> None:
        with self._changed:
            if known := self._entries.get(order.job_id):
                if known.asked != order.job:
                    raise ErrorCode.invalid_request("Another job has this job_id.")
                return
            if self.busy():
                raise ErrorCode.busy("The worker is busy with another job.")
            entry = _Entry(order.job, Order(job_id=order.job_id, job=self._admit(order.job)))
            self._entries[order.job_id] = entry
            if len(self._entries) > _KEPT_JOBS:
                del self._entries[next(iter(self._entries))]
            self._next.put(entry)

    def progress(self, job_id: str, seen: str | None) -> Progress:
        """It waits a while for the job to leave the phase `seen`: polling would slow the ranks."""
        with self._changed:
            if (entry := self._entries.get(job_id)) is None:
                raise ErrorCode.unknown_job("The worker has no such job. Was it restarted?")
            self._changed.wait_for(
                lambda: entry.progress.result or entry.progress.phase != seen, HOLD_SECONDS
            )
            return entry.progress

    def stop(self, job_id: str) -> bool:
        """Whether the job is known. Unless it has a verdict first, it ends as `cancelled`."""
        with self._changed:
            entry = self._entries.get(job_id)
        if entry and entry.progress.result is None:
            self._judge.stop(job_id)
        return entry is not None

    def close(self) -> None:
        """Return once no sandbox is left."""
        self._judge.close()

    def _work(self) -> None:
        while True:
            entry = self._next.get()
            for progress in self._judge.run(entry.admitted):
                with self._changed:
                    entry.progress = progress
                    self._changed.notify_all()
            if verdict := entry.progress.result:
                log.info("A job ended: %s.", verdict.error_code or f"MFU {verdict.mfu:.2f}%")
