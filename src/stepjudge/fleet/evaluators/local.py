"""Evaluating in this process."""

from stepjudge.contract.job import Job
from stepjudge.contract.verdict import Verdict
from stepjudge.fleet.evaluators.base import Host
from stepjudge.judge.evaluate import evaluate
from stepjudge.judge.phases import OnPhase


class LocalHost(Host):
    address = "this machine"

    def evaluate(self, job_id: str, job: Job, on_phase: OnPhase) -> Verdict:
        return evaluate(job, on_phase)

    def is_free(self, patience: float) -> bool:
        return True  # The judge itself waits for any other evaluation here.
