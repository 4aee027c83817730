"""Submitted code, and the verdicts of local runs."""

import json
from contextlib import suppress

import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from stepjudge.contract.source import Source
from stepjudge.contract.text import plain
from stepjudge.contract.verdict import Verdict
from stepjudge.store.models import Code, LocalRun, Submission, utc_now


def keep_code(session: Session, source: Source) -> None:
    with suppress(IntegrityError), session.begin_nested():
        session.execute(sa.insert(Code).values(sha256=source.sha256, text=source.text))


def source_of(session: Session, submission: Submission) -> Source:
    return Source(submission.file_name, session.get_one(Code, submission.code_hash).text)


def record_run(engine: sa.Engine, source: Source, hparams_name: str, verdict: Verdict) -> int:
    run = LocalRun(
        created_at=utc_now(),
        file_name=plain(source.name),
        code_hash=source.sha256,
        hparams_name=plain(hparams_name),
        verdict=json.loads(verdict.model_dump_json()),
    )
    with Session(engine) as session, session.begin():
        keep_code(session, source)
        session.add(run)
        session.flush()
        return run.id


def recent_runs(engine: sa.Engine, limit: int) -> list[LocalRun]:
    with Session(engine) as session:
        return list(session.scalars(sa.select(LocalRun).order_by(LocalRun.id.desc()).limit(limit)))


def find_run(engine: sa.Engine, number: int) -> LocalRun | None:
    with Session(engine) as session:
        return session.get(LocalRun, number)


def verdict_of(run: LocalRun) -> Verdict:
    return Verdict.model_validate(run.verdict)
