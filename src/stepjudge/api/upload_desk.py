"""Taking uploads so that no miner's can hold up another's, or a read."""

import asyncio
import logging
import math
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from stepjudge.api.metrics import UploadMetrics
from stepjudge.api.refusals import as_failure
from stepjudge.api.uploads import read_body
from stepjudge.contract.errors import ErrorCode, Owner
from stepjudge.contract.source import MAX_SOURCE_BYTES, decode_source
from stepjudge.hparams.settings import Hparams
from stepjudge.logs import log_event
from stepjudge.store.models import Miner
from stepjudge.store.transactions import Store
from stepjudge.validator.intake import receive
from stepjudge.validator.standings import current_season, rules_of

# A check can take a core and a gigabyte, and a timed run may share this host.
_CHECKS_AT_ONCE = 4
_MOST_WAITING = 32
_MINUTE = 60


@dataclass
class _Lane:
    """One miner's uploads. Only the event loop touches it."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    arrivals: deque[float] = field(default_factory=deque)
    waiting: int = 0

    def admit(self, per_minute: int) -> None:
        """What this refuses doesn't count, so that the wait it names is true."""
        now = time.monotonic()
        while self.arrivals and self.arrivals[0] <= now - _MINUTE:
            self.arrivals.popleft()
        if len(self.arrivals) >= per_minute:
            seconds = math.ceil(self.arrivals[-per_minute] + _MINUTE - now)
            why = f"A token may send {per_minute} files a minute, refused ones included."
        elif self.waiting >= _MOST_WAITING:
            seconds, why = 5, f"This token has {self.waiting} uploads under way."
        else:
            self.arrivals.append(now)
            return
        message = f"{why} Try again in {seconds} s."
        raise ErrorCode.rate_limited(message, retry_after_seconds=seconds)


class UploadDesk:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lanes: defaultdict[int, _Lane] = defaultdict(_Lane)
        self._checks = asyncio.Semaphore(_CHECKS_AT_ONCE)
        self.metrics = UploadMetrics()

    async def take(self, request: Request, miner_uid: int, name: str) -> str:
        """Returns the submission's id."""
        miner, per_minute = await run_in_threadpool(self._terms, miner_uid)
        started = time.monotonic()
        try:
            identity = await self._receive(request, miner_uid, name, per_minute)
        except Exception as error:
            failure = as_failure(error)
            ours = failure.owner is Owner.HOST and failure.code != ErrorCode.paused
            facts = {"error_code": failure.code, "error": failure.message if ours else None}
            log_event("upload_refused", miner, facts, logging.ERROR if ours else logging.INFO)
            self.metrics.observe(failure.code, time.monotonic() - started)
            raise
        log_event("upload", identity, {"miner": miner})
        self.metrics.observe("accepted", time.monotonic() - started)
        return identity

    def _terms(self, miner_uid: int) -> tuple[str, int]:
        with self._store.reading() as session:
            season = current_season(session)
            usual = Hparams.model_fields["uploads_per_minute"].default
            per_minute = rules_of(season).uploads_per_minute if season else usual
            return session.get_one(Miner, miner_uid).name, per_minute

    async def _receive(self, request: Request, miner_uid: int, name: str, per_minute: int) -> str:
        lane = self._lanes[miner_uid]
        lane.admit(per_minute)
        lane.waiting += 1
        try:
            body = await read_body(request, MAX_SOURCE_BYTES)
            # A miner has one place among the checks. Uploads wait here and not in the threads,
            # which readers need.
            async with lane.turn, self._checks:
                return await run_in_threadpool(
                    lambda: receive(self._store, miner_uid, decode_source(name, body))
                )
        finally:
            lane.waiting -= 1
