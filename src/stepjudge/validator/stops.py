"""Files that are taken out of the queue, and the runs that must stop because of it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.views import WAITING, Status
from stepjudge.judge.stopping import stopped_by
from stepjudge.store.models import Judging, Move, Submission, TitleMatch
from stepjudge.store.transactions import Store
from stepjudge.validator import trail
from stepjudge.validator.standings import update_standing

_POLL_SECONDS = 1.0


def cancel(session: Session, submission: Submission, miner_uid: int, now: datetime) -> None:
    """The miner's wait stands. Doing it twice is harmless."""
    if submission.miner_uid != miner_uid:
        raise ErrorCode.not_yours("Only its own miner can cancel a submission.")
    if is_cancelled(submission):
        return
    if _has_had_a_result(session, submission):
        raise ErrorCode.already_judged(f"{submission.id} has had a result, so it stays.")
    submission.status, submission.error_code = Status.ERROR, ErrorCode.cancelled
    submission.error_message = f"{ErrorCode.cancelled}: its miner withdrew it."
    if submission.waited_seconds is None:  # Once a run has begun, its miner can see how it goes.
        submission.tree_hash = None
    trail.record(session, "cancel", submission.id, now, miner=submission.miner.name)
    update_standing(session, submission, now)


def _has_had_a_result(session: Session, submission: Submission) -> bool:
    """So has any file that is being rejudged, or is in a title match or an audit."""
    if submission.status not in WAITING or submission.scored_round:
        return True
    results = sa.select(Move.result).filter_by(submission=submission.number)
    return any(session.scalars(results).all())


def is_cancelled(submission: Submission) -> bool:
    return submission.error_code == ErrorCode.cancelled


def is_unwanted(session: Session, judging_id: int) -> bool:
    """A title match is off if either of its files is out."""
    judging = session.get_one(Judging, judging_id)
    numbers = {judging.submission}
    if judging.title_match is not None:
        match = session.get_one(TitleMatch, judging.title_match)
        numbers = {match.challenger, match.holder}
    files = [session.get_one(Submission, number) for number in numbers]
    return any(is_cancelled(file) or file.disqualified is not None for file in files)


@contextmanager
def watching(store: Store, judging_id: int) -> Iterator[threading.Event]:
    """Stop what this thread evaluates, once the judging is unwanted. The event says if it was."""
    stop, ended = threading.Event(), threading.Event()

    def look() -> None:
        with suppress(SQLAlchemyError), store.reading() as session:
            if is_unwanted(session, judging_id):
                stop.set()

    def keep_looking() -> None:  # In a thread, since a slow database must not delay the clock.
        while not (stop.is_set() or ended.wait(_POLL_SECONDS)):
            look()

    look()
    (thread := threading.Thread(target=keep_looking, daemon=True)).start()
    try:
        with stopped_by(stop):
            yield stop
    finally:
        ended.set()
        thread.join(_POLL_SECONDS)
