"""Seeing a job through on another machine, whatever carries the messages."""

import time
from abc import abstractmethod
from collections.abc import Callable
from functools import cache, partial
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, wait_exponential

from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.contract.job import Job
from stepjudge.contract.text import plain
from stepjudge.contract.verdict import Verdict
from stepjudge.fleet.evaluators.base import Host
from stepjudge.fleet.worker.messages import HOLD_SECONDS, Order, Progress
from stepjudge.judge.phases import OnPhase
from stepjudge.judge.stopping import stop_is_asked

T = TypeVar("T")

CALL_SECONDS = HOLD_SECONDS + 15
_BUSY_SECONDS = 1


class RemoteHost(Host):
    """The four calls raise a Failure. One with the code `unreachable` is worth repeating."""

    @abstractmethod
    def post(self, order: Order) -> None: ...

    @abstractmethod
    def progress(self, job_id: str, seen: str) -> Progress: ...

    @abstractmethod
    def stop(self, job_id: str) -> bool:
        """Whether it knows the job."""

    @abstractmethod
    def busy(self) -> bool: ...

    def is_free(self, patience: float) -> bool:
        return not _persist(self.busy, patience)

    def evaluate(self, job_id: str, job: Job, on_phase: OnPhase) -> Verdict:
        hparams, seen = job.hparams, ""
        order, posted = Order.of(job_id, job), False
        allowed = order.allowed_seconds + hparams.host_timeout  # The worker gives up first.
        deadline = time.monotonic() + allowed
        while time.monotonic() < deadline:
            if stop_is_asked() and not (
                posted := _persist(partial(self.stop, job_id), hparams.host_timeout)
            ):
                return Verdict(seed=job.seed).failed(ErrorCode.cancelled("The run never began."))
            if posted := posted or self._offer(order, hparams.host_timeout):
                progress = _persist(partial(self.progress, job_id, seen), hparams.host_timeout)
                if progress.result:
                    return progress.result
                phase = progress.phase
            else:
                phase = "waiting for another evaluation"
                time.sleep(_BUSY_SECONDS)
            if phase != seen:
                on_phase(plain(seen := phase, 80))
        raise ErrorCode.host_lost(f"{self.address} gave no verdict in {allowed:.0f} s.")

    def _offer(self, order: Order, patience: float) -> bool:
        try:
            _persist(partial(self.post, order), patience)
        except Failure as failure:
            if failure.code == ErrorCode.busy:
                return False
            raise
        return True


def _persist(call: Callable[[], T], patience: float) -> T:
    """Repeat a call, which is always harmless, until it has failed for `patience` seconds."""
    end = cache(lambda: time.monotonic() + patience)
    return Retrying(
        retry=retry_if_exception(lambda e: getattr(e, "code", None) == ErrorCode.unreachable),
        stop=lambda _: time.monotonic() >= end(),
        wait=wait_exponential(0.2, max=2),
        reraise=True,
    )(call)
