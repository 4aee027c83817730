"""Opening the season that this host judges, in a way that opening the last one again undoes."""

import logging
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.views import WAITING, Status
from stepjudge.hparams.settings import Hparams
from stepjudge.store.models import Move, Season, Submission
from stepjudge.validator import authors, trail
from stepjudge.validator.standings import current_season, update_crown, update_standing
from stepjudge.validator.stops import is_cancelled

log = logging.getLogger("stepjudge")

UNDO_DAYS = 7
"""After that a moved file has settled, and a stray start of its old season leaves it alone."""
_UNJUDGED = {
    "status": Status.PENDING,
    "error_code": None,
    "error_message": None,
    "score": None,
    "spread": None,
    "scored_round": 0,
    "scored_runs": 0,
    "scored_host": None,
    "may_challenge": False,
}


def open_season(session: Session, key: str, hparams: Hparams, now: datetime) -> Season:
    """A known key resumes its season. What waits elsewhere comes along, as does what left it."""
    last = current_season(session)
    _put_in_the_past(session, now)
    season = session.scalars(sa.select(Season).filter_by(key=key)).first() or Season(key=key)
    season.hparams = hparams.model_dump(mode="json", exclude={"storage", "review"})
    season.opened_at = season.heartbeat_at = now
    session.add(season)
    session.flush()
    _end_rejudgings(session, season, now)
    moved = _gather(session, season, now)
    update_crown(session, season, now)
    if last and last is not season:
        trail.record(session, "season", str(season.number), now, after=last.number, moved=moved)
        log.warning(
            "This is season %d, and the last one was %d. Files that have moved to it: %d. If that "
            "is a mistake, restart with the earlier settings within %d days, and they move back.",
            *(season.number, last.number, moved, UNDO_DAYS),
        )
    return season


def _put_in_the_past(session: Session, now: datetime) -> None:
    """The current season is the latest opened, even if the clock has been set back."""
    ahead = sa.select(Season).where(Season.opened_at >= now).order_by(Season.opened_at.desc())
    for place, season in enumerate(session.scalars(ahead).all(), 1):
        season.opened_at = now - timedelta(microseconds=place)


def _end_rejudgings(session: Session, season: Season, now: datetime) -> None:
    """Those of other seasons can't finish. Their scores stand."""
    scored = Submission.season != season.number, Submission.score.is_not(None)
    files = session.scalars(sa.select(Submission).where(*scored, Submission.status.in_(WAITING)))
    for file in (ended := files.all()):
        file.status = Status.FINISHED
        trail.record(session, "rejudging_ended", file.id, now, season=file.season)
    if ended:
        log.warning(
            "Rejudgings that end unfinished, with their old scores: %d. If you go back to their "
            "season, ask for them again. `admin trail --kind rejudging_ended` lists them.",
            len(ended),
        )


def _gather(session: Session, season: Season, now: datetime) -> int:
    """Returns how many files have moved to it."""
    elsewhere = sa.select(Submission).where(Submission.season != season.number)
    lately = Move.season == season.number, Move.at > now - timedelta(days=UNDO_DAYS)
    owed = Submission.number.in_(sa.select(Move.submission).where(*lately))
    due = elsewhere.where(sa.or_(Submission.status.in_(WAITING), owed)).order_by(Submission.number)
    if not (files := [file for file in session.scalars(due).all() if not is_cancelled(file)]):
        return 0
    left = [session.get_one(Season, number) for number in sorted({file.season for file in files})]
    for file in files:
        _leave(session, file, now)
    for other in left:  # While they are still in it, and have no score.
        update_crown(session, other, now)
    first_turn = min(file.turn for file in files)
    for file in files:
        _arrive(session, file, season, first_turn, now)
    for file in files:  # Only now, so that none challenges ahead of an earlier one.
        if file.score is not None:
            update_standing(session, file, now)
    for each in (*left, season):
        _renumber(session, each, start=files[0].number)
        update_crown(session, each, now)
    return len(files)


def _leave(session: Session, file: Submission, now: datetime) -> None:
    judged = file.status not in (*WAITING, Status.ERROR)
    result = {name: getattr(file, name) for name in _UNJUDGED} if judged else None
    session.merge(Move(submission=file.number, season=file.season, at=now, result=result))
    for name, value in _UNJUDGED.items():
        setattr(file, name, value)
    file.ranked_score = file.tree_hash = None
    file.round += 1  # Its runs so far were on another benchmark.


def _arrive(
    session: Session, file: Submission, season: Season, first_turn: int, now: datetime
) -> None:
    """A result that it had there stands, so no change of season gives it a second chance."""
    trail.record(session, "moved", file.id, now, left=file.season, season=season.number)
    file.season, file.updated_at = season.number, now
    if earlier := session.get(Move, (file.number, season.number)):
        for name, value in (earlier.result or {}).items():
            setattr(file, name, value)
        # Those that come back share a turn, and so run in their order of receipt.
        file.turn, file.queued_at = first_turn, file.created_at
        session.delete(earlier)
    authors.reserve(session, file)


def _renumber(session: Session, season: Season, start: int) -> None:
    """Counts are read from positions, which follow the order of receipt and have no gap."""
    own = sa.select(Submission).filter_by(season=season.number).order_by(Submission.number)
    before = sa.select(sa.func.count()).where(
        Submission.season == season.number, Submission.number < start
    )
    season.submissions = session.scalar(before) or 0
    for submission in session.scalars(own.where(Submission.number >= start)).all():
        submission.position = season.submissions = season.submissions + 1
