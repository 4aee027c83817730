"""The queue, and what a run's verdict changes in it. Each function is one transaction's work."""

import json
import re
from collections.abc import Iterable
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.errors import ErrorCode, Kind, kind_of
from stepjudge.contract.verdict import Verdict
from stepjudge.contract.views import RUNNING, Status
from stepjudge.store.models import Judging, Reference, Season, Submission, TitleMatch
from stepjudge.validator import scoring, title_matches, trail
from stepjudge.validator.judgings import in_round, round_so_far, running
from stepjudge.validator.standings import rules_of, update_standing
from stepjudge.validator.stops import is_cancelled
from stepjudge.validator.turns import enqueue

LOST = Verdict().failed(ErrorCode.host_lost("The host was lost before it gave a verdict."))


def set_phase(session: Session, judging_id: int, phase: str) -> None:
    judging = session.get_one(Judging, judging_id)
    if judging.state == "running":
        judging.phase = phase
        submission = session.get_one(Submission, judging.submission)
        if submission.status in RUNNING:
            submission.status = Status.VALIDATING if phase == "review" else Status.EVALUATING


def record_review(session: Session, judging_id: int, review: dict[str, str], now: datetime) -> None:
    submission = session.get_one(Submission, session.get_one(Judging, judging_id).submission)
    submission.review = review
    trail.record(session, "review", submission.id, now, **review)
    if review["outcome"] == "flagged":
        _hold(session, submission, f"Review: {review['reason']}", now)


def report(session: Session, judging_id: int, verdict: Verdict, now: datetime) -> bool:
    """False if the judging was given up or has reported already: then nothing changes."""
    judging = session.get_one(Judging, judging_id)
    if judging.state != "running":
        return False
    judging.state, judging.ended_at = "done", now
    judging.verdict = json.loads(verdict.model_dump_json())
    submission = session.get_one(Submission, judging.submission)
    season = session.get_one(Season, submission.season)
    rules = rules_of(season)
    trail.record_verdict(session, submission, judging, verdict, now)
    if verdict.diagnostics.reference_cached is not None:
        replicas = submission.strategy["dp_size"]
        held = Reference(draw=judging.draw, run=judging.run, replicas=replicas, host=judging.host)
        session.merge(held)
    if is_cancelled(submission):
        return True
    if verdict.success and verdict.diagnostics.flags:
        _hold(session, submission, " ".join(verdict.diagnostics.flags), now)
    # A slow spell of the host can lose a title match, but only wrong work takes a score away.
    wrong = scoring.rejects(verdict) and kind_of(verdict.error_code) is not Kind.TOO_SLOW
    if wrong and (judging.title_match is not None or judging.round != submission.round):
        _conclude(session, submission, scoring.Outcome(Status.FAILED_EVALUATION, verdict), now)
    elif judging.title_match is not None:
        match = session.get_one(TitleMatch, judging.title_match)
        title_matches.advance(session, match, season, verdict, now)
    elif outcome := scoring.decide(verdicts := round_so_far(session, submission), rules):
        _conclude(session, submission, outcome, now)
    elif not scoring.counted([verdict]):
        submission.status = Status.PENDING
        submission.queued_at = now + scoring.back_off(verdicts, rules)
    return True


def lose_others(session: Session, hosts: Iterable[int], now: datetime) -> None:
    """End the judgings of all hosts but these. It costs a retry, in case the file did it."""
    for judging in session.scalars(running().where(Judging.host.not_in(hosts))).all():
        report(session, judging.id, LOST, now)


def give_up(session: Session, now: datetime, *, keep_place: bool, host: int | None = None) -> None:
    """End every running judging, or one host's. Its submission waits again, and is not charged.

    After a crash it goes to the back: if it was the cause, it must not block the others for good.
    """
    ended = running() if host is None else running().filter_by(host=host)
    for judging in session.scalars(ended).all():
        judging.state, judging.ended_at = "given_up", now
        submission = session.get_one(Submission, judging.submission)
        if judging.title_match is None and not keep_place:
            enqueue(session, submission, now)
    idle = Submission.number.not_in(running().with_only_columns(Judging.submission))
    left = sa.select(Submission).where(Submission.status.in_(RUNNING), idle)
    for submission in session.scalars(left):
        submission.status, submission.updated_at = Status.PENDING, now


def _hold(session: Session, submission: Submission, reason: str, now: datetime) -> None:
    """A reason that the operator has seen is not news, whatever its figures."""
    seen, news = (
        re.sub(r"[\d,.]", "", text) for text in (f"{submission.held} {submission.released}", reason)
    )
    if news not in seen:
        submission.held = f"{submission.held or ''} {reason}".strip()
        trail.record(session, "held", submission.id, now, reason=reason)
        update_standing(session, submission, now)


def _conclude(
    session: Session, submission: Submission, outcome: scoring.Outcome, now: datetime
) -> None:
    if outcome.status is Status.ERROR and submission.score is not None:
        submission.status = Status.FINISHED  # The host's fault can't cost it an earlier score.
    else:
        submission.status = outcome.status
        submission.score, submission.spread = outcome.score, outcome.spread
        submission.scored_round, submission.scored_runs = submission.round, outcome.runs
        submission.may_challenge = outcome.score is not None
        submission.scored_host = _sole_host(session, submission)
        submission.error_code = outcome.cause.error_code if outcome.cause else None
        submission.error_message = scoring.public_error(outcome.cause) if outcome.cause else None
    if submission.status == Status.ERROR:
        submission.tree_hash = None
    facts = {"score": submission.score, "error_code": submission.error_code}
    trail.record(session, "judged", submission.id, now, status=submission.status, **facts)
    update_standing(session, submission, now)


def _sole_host(session: Session, submission: Submission) -> int | None:
    done = sa.select(Judging).where(Judging.state == "done", *in_round(submission))
    runs = session.scalars(done)
    hosts = {run.host for run in runs if run.verdict and run.verdict["success"]}
    return hosts.pop() if len(hosts) == 1 else None
