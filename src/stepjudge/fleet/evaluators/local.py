"""Evaluating in this process."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.job import Job
from stepjudge.contract.verdict import Verdict
from stepjudge.fleet.evaluators.base import Host
from stepjudge.hparams.settings import Hparams
from stepjudge.judge.evaluate import evaluate
from stepjudge.judge.phases import OnPhase
from stepjudge.judge.spares import Spares
from stepjudge.judge.start import HeadStart
from stepjudge.sandbox.gpus import require_gpus


class LocalHost(Host):
    address = "this machine"
    _spares: Spares | None = None
    _lost_gpus_of: Hparams | None = None

    def evaluate(self, job_id: str, job: Job, on_phase: OnPhase) -> Verdict:
        verdict = evaluate(job, on_phase, head_start=HeadStart(spares=self._spares))
        self._lost_gpus_of = job.hparams if verdict.error_code == ErrorCode.gpu_failed else None
        return verdict

    def is_free(self, patience: float) -> bool:
        if self._lost_gpus_of:  # Until they are back, each job would only use up a file's retries.
            require_gpus(self._lost_gpus_of)
            self._lost_gpus_of = None
        return True  # The judge itself waits for any other evaluation here.

    @contextmanager
    def starting_ahead(self) -> Iterator[None]:
        with closing(Spares(lasting=True)) as self._spares:
            try:
                yield
            finally:
                self._spares = None
