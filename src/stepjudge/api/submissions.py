"""One submission, as the public sees it and as its miner does."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.api.challenges import title_match_of
from stepjudge.contract import views
from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.verdict import Verdict
from stepjudge.contract.views import REJECTED, Status
from stepjudge.store.models import Code, HostRecord, Judging, Reign, Submission
from stepjudge.validator.scoring import public_error
from stepjudge.validator.turns import position_of


def entry_fields(submission: Submission) -> dict[str, Any]:
    """What the lists show. Each of their models takes the fields that it has."""
    return {
        "submission_id": submission.id,
        "miner_hotkey": submission.miner.name,
        "miner_uid": submission.miner_uid,
        "final_score": submission.score,
        "created_at": submission.created_at,
        "strategy": submission.strategy,
        "num_evaluations": submission.scored_runs,
        "status": submission.status,
        "error": submission.error_message,
        "held": submission.held is not None,
        "disqualified": submission.disqualified is not None,
    }


def describe(session: Session, submission: Submission) -> views.SubmissionView:
    running = sa.select(Judging.phase).filter_by(submission=submission.number, state="running")
    reigning = sa.select(Reign.submission).filter_by(season=submission.season, until=None)
    return views.SubmissionView(
        **entry_fields(submission),
        code_hash=submission.code_hash,
        spec_version=submission.season,
        updated_at=submission.updated_at,
        error_code=submission.error_code,
        error_message=submission.error_message,
        queue_position=position_of(session, submission),
        phase=session.scalars(running).first(),
        crowned=session.scalars(reigning).first() == submission.number,
        title_match=title_match_of(session, submission),
        bucket_path=f"/api/submissions/{submission.id}/code",
    )


def of_miner(session: Session, uid: int, limit: int, offset: int) -> list[views.SubmissionView]:
    own = sa.select(Submission).filter_by(miner_uid=uid).order_by(Submission.number.desc())
    return [describe(session, found) for found in session.scalars(own.limit(limit).offset(offset))]


def evaluations(
    session: Session, submission: Submission, limit: int, offset: int
) -> list[views.Evaluation]:
    found = []
    for judging in session.scalars(_judged(submission).limit(limit).offset(offset)):
        verdict = Verdict.model_validate(judging.verdict)
        found.append(
            views.Evaluation(
                evaluation_id=str(judging.id),
                submission_id=submission.id,
                mfu=verdict.mfu,
                tokens_per_second=verdict.tps,
                total_tokens=verdict.total_tokens,
                wall_time_seconds=verdict.wall_time_seconds,
                success=verdict.success,
                error=public_error(verdict),
                error_code=verdict.error_code,
                created_at=judging.started_at,
                checks=verdict.diagnostics.checks,
                host=HostRecord.name_of(judging.host),
                round=judging.round,
                title_rerun=judging.title_match is not None,
                audit=judging.audit,
                evaluator_hotkey=HostRecord.name_of(judging.host),
            )
        )
    return found


def code(session: Session, submission: Submission) -> views.CodeView:
    """After the host's fault it stays withheld, since its miner may submit it again."""
    if submission.status not in (Status.FINISHED, *REJECTED) and submission.score is None:
        raise ErrorCode.code_withheld("The code is withheld until it has been judged.")
    text = session.get_one(Code, submission.code_hash).text
    return views.CodeView(code=text, code_hash=submission.code_hash, code_content=text)


def diagnose(session: Session, submission: Submission) -> views.Diagnosis:
    runs = [
        views.Run(
            round=judging.round,
            title_rerun=judging.title_match is not None,
            audit=judging.audit,
            verdict=Verdict.model_validate(judging.verdict),
        )
        for judging in session.scalars(_judged(submission))
    ]
    return views.Diagnosis(
        **dict(describe(session, submission)),
        file_name=submission.file_name,
        held_because=submission.held,
        disqualified_because=submission.disqualified,
        review=submission.review,
        runs=runs,
    )


def _judged(submission: Submission) -> sa.Select[Judging]:
    own = sa.select(Judging).filter_by(submission=submission.number, state="done")
    return own.order_by(Judging.id)
