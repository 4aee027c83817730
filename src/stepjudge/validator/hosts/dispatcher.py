"""One host's work: its check when that is due, and otherwise what the queue has for it."""

import logging
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from sqlalchemy.exc import OperationalError, SQLAlchemyError
from sqlalchemy.orm import Session

from stepjudge.contract.errors import ErrorCode, Failure, Kind, kind_of
from stepjudge.contract.job import Job
from stepjudge.contract.source import Source
from stepjudge.contract.text import plain
from stepjudge.contract.verdict import Verdict
from stepjudge.contract.views import HostState
from stepjudge.fleet.evaluators.base import Host
from stepjudge.hparams.settings import Hparams
from stepjudge.store.models import HostRecord, utc_now
from stepjudge.store.transactions import Store
from stepjudge.validator import claims, clock, queue, scoring, stops, trail
from stepjudge.validator.hosts import faults, roster
from stepjudge.validator.hosts.fitness import Standard, facts_of, known_job
from stepjudge.validator.pauses import pause_of
from stepjudge.validator.review import review_code

log = logging.getLogger("stepjudge")
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class SeasonContext:
    """What a daemon's dispatchers share."""

    store: Store
    hparams: Hparams
    season: int
    standard: Standard
    known_file: Source | None
    """None for the local host, which is the standard."""


@dataclass(frozen=True)
class Dispatcher:
    context: SeasonContext
    host: Host
    number: int
    retired: threading.Event = field(default_factory=threading.Event)

    def run(self, check: Callable[[], None] = lambda: None) -> None:
        with self.host.starting_ahead():
            while not self.retired.is_set():
                check()
                worked = False
                with suppress(OperationalError):  # The next step resumes a committed claim.
                    worked = self.step()
                if not worked:
                    self.retired.wait(_POLL_SECONDS)

    def step(self) -> bool:
        """Run one judging. False if there was none for this host."""
        store = self.context.store
        with store.reading() as session:
            work = claims.resume(session, self.number)
        if work is None and self._answers():
            with store.writing() as session:
                work = claims.claim(session, self.context.season, self.number, utc_now())
        if work:
            self._judge(work)
        return work is not None

    def _answers(self) -> bool:
        context = self.context
        try:
            free = self.host.is_free(context.hparams.host_timeout)
        except Failure as failure:
            self._lose(failure)
            return False
        with context.store.writing() as session:
            clock.catch_up(session, context.season, utc_now())
            due = roster.answered(session, self.number, free, utc_now())
            due = due and not pause_of(session)
            if due and not context.known_file:  # It is the standard, so to answer is to pass.
                roster.record_check(session, self.number, context.standard, None, None, utc_now())
        if due and context.known_file:
            self._check(context.known_file)
        return True

    def _check(self, source: Source) -> None:
        context, hparams = self.context, self.context.hparams
        job = known_job(source, hparams, str(context.standard.sandbox))
        job = replace(job, limits=context.standard.limits)
        with context.store.reading() as session:
            was_out = session.get_one(HostRecord, self.number).state == HostState.OUT
            if was_out or faults.has_faulted(session, self.number):
                job = replace(job, seed=secrets.token_hex(16))  # So the reference runs too.
        try:
            verdict, objection = self._examine(job)
            if was_out and not objection:  # Trying often, it would some time pass once by chance.
                verdict, objection = self._examine(job)
        except Failure as failure:
            self._lose(failure)
            return

        def record(session: Session) -> None:
            if objection:
                wrong = scoring.rejects(verdict)
                owed = faults.rejudge_failed(session, self.number, utc_now(), miscomputes=wrong)
                for identity in owed:
                    trail.record(session, "requeued", identity, utc_now(), host=str(self))
            facts = facts_of(verdict)
            roster.record_check(session, self.number, facts, objection, hparams, utc_now())

        if objection:
            log.warning("%s is out. %s %s", self, objection, plain(verdict.error or ""))
        else:
            log.info("%s passed its check.", self)
        context.store.insist(record)

    def _examine(self, job: Job) -> tuple[Verdict, str | None]:
        """The known file's verdict, and any objection to it. It raises if the host is silent."""
        try:
            verdict = self.host.evaluate(secrets.token_hex(16), job, lambda phase: None)
        except Failure as failure:
            if kind_of(failure.code) is Kind.SILENCE:
                raise
            refused = Verdict(error=failure.message)
            return refused, plain(f"It refused the known file: {failure.code}.", 100)
        tolerance = self.context.hparams.host_tolerance
        return verdict, self.context.standard.objection(verdict, tolerance)

    def _judge(self, work: claims.Assignment) -> None:
        store = self.context.store
        with stops.watching(store, work.judging) as stop:
            verdict = self._evaluate(work)
        if stop.is_set() and not scoring.counted([verdict]):  # A verdict that came first stands.
            log.info("%s on %s: stopped.", work.submission_id, self)
            store.insist(
                lambda session: queue.give_up(session, utc_now(), keep_place=True, host=self.number)
            )
        else:
            self._report(work, verdict)

    def _evaluate(self, work: claims.Assignment) -> Verdict:
        context, store = self.context, self.context.store

        def on_phase(phase: str) -> None:
            with suppress(SQLAlchemyError), store.writing() as session:
                queue.set_phase(session, work.judging, phase)

        if work.needs_review and context.hparams.review.url:
            on_phase("review")
            try:
                review = review_code(work.source, context.hparams.review)
            except Failure as stopped:
                return Verdict().failed(stopped)
            store.insist(
                lambda session: queue.record_review(session, work.judging, review, utc_now())
            )
        sandbox = str(context.standard.sandbox)
        job = Job(
            work.source, context.hparams, work.seed, sandbox, work.mode, context.standard.limits
        )
        try:
            verdict = self.host.evaluate(work.job_id, job, on_phase)
        except Failure as failure:
            self._lose(failure)
            verdict = queue.LOST
        if verdict.diagnostics.season and (why := context.standard.mismatch(verdict.diagnostics)):
            verdict = verdict.failed(ErrorCode.season_changed(f"The host has changed. {why}"))
        return verdict

    def _report(self, work: claims.Assignment, verdict: Verdict) -> None:
        faulted = verdict.exit_code > 1

        def record(session: Session) -> None:
            queue.report(session, work.judging, verdict, utc_now())
            if self.context.known_file is None or verdict.success:
                return
            if faulted or faults.may_be_to_blame(session, self.number):
                roster.doubt(session, self.number, utc_now())

        self.context.store.insist(record)

    def _lose(self, failure: Failure) -> None:
        """The failure's text may have the host's address, so only the log gets it."""
        silent = kind_of(failure.code) is Kind.SILENCE
        reason = "It doesn't answer." if silent else plain(f"It refuses: {failure.code}.", 100)
        with suppress(OperationalError), self.context.store.writing() as session:
            if session.get_one(HostRecord, self.number).reason != reason:
                log.warning("%s is offline. %s", self, plain(failure.message))
            roster.mark_offline(session, self.number, reason, utc_now())

    def __str__(self) -> str:
        return HostRecord.name_of(self.number)
