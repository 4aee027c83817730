"""Trying candidates against the best file so far, and keeping one only if it wins beyond noise."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from stepjudge.contract.errors import ErrorCode, Failure, Owner
from stepjudge.contract.source import Source
from stepjudge.contract.verdict import Verdict
from stepjudge.hparams.settings import Hparams
from stepjudge.planner.adviser import Adviser
from stepjudge.planner.notebook import Attempt, Notebook, Outcome
from stepjudge.planner.ranking import rank_files

MOST_PAIRS = 4
_MOST_BLANKS = 3
"""After so many replies in a row without a file, the model is asked no more."""


class OutOfBudget(Exception):
    pass


@dataclass(frozen=True)
class Tuning:
    notebook: Notebook
    folder: Path
    hparams: Hparams
    budget: int
    """Evaluations, those of earlier calls included."""
    judge: Callable[[Source], Verdict]
    planner: Callable[[], list[Attempt]]
    adviser: Adviser | None
    say: Callable[[str], None]

    def run(self) -> None:
        notebook = self.notebook
        try:
            self._judge_own_file()
            notebook.save_best(self.folder)
            for attempt in self._attempts():
                attempt.outcome = attempt.outcome or self._contest(attempt)
                notebook.save(self.folder)
                notebook.save_best(self.folder)
                self.say(_summary(attempt))
        except OutOfBudget:
            self.say("The budget is spent. Call again with a larger --budget to go on.")

    def _judge_own_file(self) -> None:
        own = self.notebook.attempts[0]
        if not own.mfus:
            verdict = self._evaluate(own)
            if not verdict.success:
                raise _failure(verdict, "Tuning starts from a file that is accepted. ")
            own.outcome = "kept"
            self.notebook.save(self.folder)
        self.say(f"{own.title}: {median(own.mfus):.1f}% MFU")

    def _attempts(self) -> Iterator[Attempt]:
        notebook, blanks = self.notebook, 0
        yield from [attempt for attempt in notebook.attempts if not attempt.outcome]
        while blanks < _MOST_BLANKS:
            self._require_budget()
            if notebook.planned is None:
                notebook.planned = self.planner()
            if notebook.planned:
                attempt = notebook.planned.pop(0)
            elif self.adviser:
                self.say(f"Asking {self.adviser.model}.")
                attempt = self.adviser.propose(notebook, self.hparams)
            else:
                return
            blanks = blanks + 1 if attempt.outcome else 0
            notebook.attempts.append(attempt)
            notebook.save(self.folder)
            yield attempt

    def _contest(self, attempt: Attempt) -> Outcome:
        """Its first run meets the best file's median, and each later one a new run of that."""
        best = self.notebook.best
        while not (outcome := self._decided(attempt)):
            if len(attempt.rivals) == len(attempt.mfus):
                fresh = self._evaluate(best).mfu if attempt.mfus else median(best.mfus)
                attempt.rivals.append(fresh or median(best.mfus))
                self.notebook.save(self.folder)
            if not self._evaluate(attempt).success:
                return "failed"
        return outcome

    def _decided(self, attempt: Attempt) -> Outcome | None:
        pairs = list(zip(attempt.mfus, attempt.rivals, strict=False))
        if not pairs:
            return None
        mfus = {"new": attempt.mfus, "best": attempt.rivals[: len(pairs)]}
        ranking = rank_files(self.hparams.link, mfus, self.hparams.device)
        if ranking.leader:
            return "kept" if ranking.leader == "new" else "slower"
        # One that is behind would hardly win by more than noise in the runs that are left.
        return "too close" if ranking.files[0].file == "best" or len(pairs) >= MOST_PAIRS else None

    def _evaluate(self, attempt: Attempt) -> Verdict:
        self._require_budget()
        self.say(f"[{self.notebook.evaluations + 1}/{self.budget}] {attempt.title}")
        verdict = self.judge(Source(self.notebook.attempts[0].title, attempt.text))
        if verdict.exit_code > Owner.SUBMISSION.exit_code:  # That says nothing about the file.
            raise _failure(verdict)
        self.notebook.evaluations += 1
        if verdict.success:
            attempt.mfus.append(verdict.mfu)
        if verdict.success or not attempt.outcome:
            attempt.report = _report(verdict)
        self.notebook.save(self.folder)
        return verdict

    def _require_budget(self) -> None:
        if self.notebook.evaluations >= self.budget:
            raise OutOfBudget


def _failure(verdict: Verdict, lead: str = "") -> Failure:
    code = ErrorCode.__members__.get(verdict.error_code or "", ErrorCode.judge_failed)
    return code(f"{lead}{verdict.error}")


def _summary(attempt: Attempt) -> str:
    if attempt.outcome in ("failed", "no file"):
        return f"  {attempt.outcome}: {attempt.report.splitlines()[0]}"
    mfu, rival = median(attempt.mfus), median(attempt.rivals)
    return f"  {attempt.outcome}: {mfu:.1f}% against {rival:.1f}%"


def _report(verdict: Verdict) -> str:
    if not verdict.success:
        return f"{verdict.error_code}: {verdict.error}"
    notes = verdict.diagnostics
    lines = [f"{verdict.mfu:.1f}% MFU, in {verdict.wall_time_seconds:.2f} s."]
    lines += [
        f"Rank {lane.rank}: {lane.compute:.2f} s computing, {lane.communication:.2f} s "
        f"communicating, {lane.idle:.2f} s idle, {lane.peak_memory / 1e6:.0f} MB at the peak."
        for lane in (notes.profile.lanes if notes.profile else ())
    ]
    lines += [
        f"Rank 0 sent {row.sent_bytes / 1e6:.1f} MB in {row.calls} calls of {row.operation}."
        for row in notes.ledger
        if row.rank == 0
    ]
    return "\n".join(lines)
