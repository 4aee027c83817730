"""Evaluating in this process."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from stepjudge.contract.job import Job
from stepjudge.contract.verdict import Verdict
from stepjudge.fleet.evaluators.base import Host
from stepjudge.judge.evaluate import evaluate
from stepjudge.judge.phases import OnPhase
from stepjudge.judge.spares import Spares
from stepjudge.judge.start import HeadStart


class LocalHost(Host):
    address = "this machine"
    _spares: Spares | None = None

    def evaluate(self, job_id: str, job: Job, on_phase: OnPhase) -> Verdict:
        return evaluate(job, on_phase, head_start=HeadStart(spares=self._spares))

    def is_free(self, patience: float) -> bool:
        return True  # The judge itself waits for any other evaluation here.

    @contextmanager
    def starting_ahead(self) -> Iterator[None]:
        with closing(Spares(lasting=True)) as self._spares:
            try:
                yield
            finally:
                self._spares = None
