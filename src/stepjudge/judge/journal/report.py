"""Adding what the journals know to a verdict, however the run ended."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from stepjudge.contract.errors import ErrorCode, SubmissionError
from stepjudge.contract.job import Job
from stepjudge.contract.verdict import Diagnostics
from stepjudge.judge.journal import causes, ledger, timeline
from stepjudge.judge.journal.matching import Matching
from stepjudge.judge.journal.reading import Journals
from stepjudge.judge.journal.wording import action, place
from stepjudge.judge.verify.diagnosis import is_accounted_for
from stepjudge.protocol.journal import StandIn


@contextmanager
def journalled(job: Job, notes: Diagnostics, given: Journals | None = None) -> Iterator[Journals]:
    with ExitStack() as stack:
        journals = given or Journals(job.hparams.ranks, stack)
        try:
            yield journals
        except SubmissionError as failure:
            scene = _report(journals, job, notes)
            if failure.code in (ErrorCode.deadlock, ErrorCode.timeout):
                notes.notices += ledger.stray_messages(scene.matching.logs, scene.file)
            remarks = [] if is_accounted_for(failure) else list(_explain(failure.code, scene))
            if all(check.passed for check in notes.checks):
                failure.message = "\n".join([failure.message, *remarks])
            else:  # A failed check's message is public, so it holds nothing from inside.
                notes.notices += remarks
            raise
        else:
            scene = _report(journals, job, notes)
            # In a layout of several axes, some ranks have reason to talk only among themselves.
            if job.hparams.ranks in notes.strategy.values():
                notes.notices += ledger.stray_messages(scene.matching.logs, scene.file)
            if mismatch := causes.unequal_message(scene):
                notes.notices.append(f"Gloo lets this pass, and NCCL may not: {mismatch}")


def _report(journals: Journals, job: Job, notes: Diagnostics) -> causes.Scene:
    logs = journals.read()
    matching = Matching(logs)
    if "steps" in notes.phases:
        notes.notices += ledger.gaps(logs)
        timed = job.hparams.device == "cpu" or job.mode == "profile"
        notes.communication["ledger"] = ledger.ledger(logs, timed)
        notes.profile = timeline.profile(matching) if job.mode == "profile" else None
    if job.mode == "rehearse":
        used = [log.header.stand_ins for log in logs]
        notes.stand_ins = [s.value for s in StandIn if any(bits & s.bit for bits in used)]
    return causes.Scene(matching, job.source.name, {})


def _explain(code: str, scene: causes.Scene) -> Iterator[str]:
    if code == ErrorCode.timeout:
        for rank, log in enumerate(scene.matching.logs):
            if log.header.line > 0 and not log.header.returned:
                state = "waiting" if log.header.waiting else "last seen"
                yield f"rank {rank} was {state} at {place(scene.file, log.header.line)}"
                for call, line, _ in (own for own in log.current if own.in_background):
                    yield f"  a thread of its was at {place(scene.file, line)} in {action(call)}"
    if code != ErrorCode.deadlock and (mismatch := causes.mismatch(scene)):
        yield f"Likely cause: {mismatch}"
