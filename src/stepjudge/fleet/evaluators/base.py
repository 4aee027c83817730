"""The interface that the three forms share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from stepjudge.contract.job import Job
from stepjudge.contract.verdict import Verdict
from stepjudge.judge.phases import OnPhase


class Host(ABC):
    """One machine, which runs one evaluation at a time.

    Its methods raise a Failure if it can't be reached, or refuses. That is never a file's fault.
    """

    address: str
    """It identifies the host across restarts. For the operator's eyes only."""

    @abstractmethod
    def evaluate(self, job_id: str, job: Job, on_phase: OnPhase) -> Verdict:
        """A remote host that has this id already carries on with it, or has its verdict.

        It heeds `judge.stopping`, and returns once the job has ended and its sandbox has gone.
        """

    @abstractmethod
    def is_free(self, patience: float) -> bool:
        """It may fail to answer for `patience` seconds."""

    def starting_ahead(self) -> AbstractContextManager[object]:
        """Meanwhile, sandboxes may wait for the next job. A remote host sees to that by itself."""
        return nullcontext()


class Evaluator(Protocol):
    @property
    def remote(self) -> bool:
        """Whether its hosts are other machines, whose evaluations outlive the daemon."""

    def hosts(self) -> Sequence[Host]:
        """Those that it has now."""


@dataclass(frozen=True)
class Listed:
    """Hosts that the operator has named."""

    members: Sequence[Host]
    remote: bool

    def hosts(self) -> Sequence[Host]:
        return self.members
