"""Finding runs, and their verdicts."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.verdict import Verdict
from stepjudge.store.models import Judging, Submission


def running() -> sa.Select[Judging]:
    return sa.select(Judging).filter_by(state="running")


def verdicts_of(session: Session, *conditions: sa.ColumnElement[bool]) -> list[Verdict]:
    query = sa.select(Judging.verdict).where(Judging.state == "done", *conditions)
    return [Verdict.model_validate(row) for row in session.scalars(query.order_by(Judging.id))]


def round_so_far(session: Session, submission: Submission) -> list[Verdict]:
    return verdicts_of(session, *in_round(submission))


def in_round(submission: Submission) -> tuple[sa.ColumnElement[bool], ...]:
    own = (Judging.submission == submission.number, Judging.round == submission.round)
    return *own, Judging.title_match.is_(None)
