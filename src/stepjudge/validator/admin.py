"""The operator's decisions about a submission. None of them erases anything."""

import re

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.text import plain
from stepjudge.contract.views import RUNNING, WAITING, Status
from stepjudge.static_check.tree_hash import tree_hash
from stepjudge.store.history import source_of
from stepjudge.store.models import Submission, utc_now
from stepjudge.validator.authors import reserve
from stepjudge.validator.standings import current_season, update_standing
from stepjudge.validator.stops import is_cancelled
from stepjudge.validator.turns import enqueue

NO_REASON = "No reason was given."


def find_submission(session: Session, identity: str) -> Submission:
    if re.fullmatch(r"[0-9a-f]{1,32}", identity) and (
        found := session.scalars(sa.select(Submission).filter_by(id=identity)).first()
    ):
        return found
    raise ErrorCode.not_found(f"There is no submission {plain(identity, 40)!r}.")


def rejudge(session: Session, identity: str) -> None:
    """Queue a new round of runs. The old ones are kept, and their score stands until it ends."""
    submission = find_submission(session, identity)
    season = current_season(session)
    if season is None or submission.season != season.number:
        raise ErrorCode.invalid_option(f"{submission.id} belongs to another season.")
    if submission.status in WAITING:
        raise ErrorCode.invalid_option(f"{submission.id} is still being judged.")
    if is_cancelled(submission):
        raise ErrorCode.invalid_option(f"{submission.id} was cancelled by its miner.")
    if submission.tree_hash is None:
        _forbid_copies(session, submission)
    submission.round += 1
    submission.status = Status.PENDING
    submission.error_code = submission.error_message = None
    submission.updated_at = utc_now()
    enqueue(session, submission, submission.updated_at)


def _forbid_copies(session: Session, submission: Submission) -> None:
    """After an `error` the file was free to be submitted again."""
    submission.syntax_hash = submission.syntax_hash or tree_hash(source_of(session, submission))
    if twin := reserve(session, submission):
        raise ErrorCode.invalid_option(f"{twin} has the same code. Rejudge that one.")


def disqualify(session: Session, identity: str, reason: str | None) -> None:
    """A reason of None reverses it."""
    submission = find_submission(session, identity)
    submission.disqualified = None if reason is None else plain(reason).strip() or NO_REASON
    if reason is not None and submission.status in RUNNING:
        submission.status = Status.PENDING  # It gets no more runs, unless this is reversed.
    update_standing(session, submission, utc_now())


def release(session: Session, identity: str) -> None:
    submission = find_submission(session, identity)
    if submission.held is None:
        raise ErrorCode.invalid_option(f"{submission.id} is not held.")
    submission.released = f"{submission.released or ''} {submission.held}".strip()
    submission.held = None
    update_standing(session, submission, utc_now())


def held_submissions(session: Session) -> list[Submission]:
    undecided = (Submission.held.is_not(None), Submission.disqualified.is_(None))
    return list(
        session.scalars(sa.select(Submission).where(*undecided).order_by(Submission.number))
    )
