"""Evaluating on a `stepjudge worker`."""

import secrets
from collections.abc import Callable
from urllib.parse import urlsplit

from stepjudge.client import Client
from stepjudge.contract.errors import ConfigError, ErrorCode, Failure
from stepjudge.contract.job import Job
from stepjudge.contract.verdict import Verdict
from stepjudge.fleet.evaluators.remote import CALL_SECONDS, RemoteHost
from stepjudge.fleet.worker.messages import (
    Order,
    Progress,
    Receipt,
    Stopping,
    WorkerHealth,
    read_token,
)
from stepjudge.judge.phases import OnPhase

_FIRST_CONTACT_SECONDS = 3


class HttpHost(RemoteHost):
    def __init__(self, url: str, notify: Callable[[str], None]) -> None:
        self._client = Client(url, read_token(), CALL_SECONDS, server="worker")
        self.address, parts = url.rstrip("/"), urlsplit(url)
        if not parts.hostname or "@" in parts.netloc:
            raise ErrorCode.invalid_option("--evaluator needs a host name, and takes no user.")
        if parts.scheme == "http" and parts.hostname not in ("127.0.0.1", "::1", "localhost"):
            notify(f"The token, code and seeds go to {url} unencrypted. Use https or a tunnel.")

    def post(self, order: Order) -> None:
        self._client.post("/evaluate", Receipt, order.model_dump_json().encode())

    def progress(self, job_id: str, seen: str) -> Progress:
        try:
            return self._client.get(f"/eval-status/{job_id}", Progress, seen=seen)
        except ConfigError as failure:
            if failure.code == ErrorCode.unknown_job:
                raise ErrorCode.host_lost(failure.message) from None
            raise

    def stop(self, job_id: str) -> bool:
        return self._client.post(f"/stop/{job_id}", Stopping, b"").known

    def busy(self) -> bool:
        return self._client.get("/health", WorkerHealth).busy

    def judge_once(self, job: Job, on_phase: OnPhase) -> Verdict:
        """Like `judge.evaluate`, this gives a verdict whatever happens."""
        try:
            self.is_free(_FIRST_CONTACT_SECONDS)  # A mistyped URL should not cost a long wait.
            return self.evaluate(secrets.token_hex(16), job, on_phase)
        except Failure as failure:
            return Verdict(seed=job.seed).failed(failure)
