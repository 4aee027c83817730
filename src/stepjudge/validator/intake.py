"""Receiving a file. Once `receive` returns, the submission is on disk."""

import math
import secrets
from dataclasses import asdict
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.source import Source
from stepjudge.contract.views import Status
from stepjudge.static_check.checker import check_apart
from stepjudge.store.history import keep_code
from stepjudge.store.models import Miner, Season, Submission, utc_now
from stepjudge.store.transactions import Store
from stepjudge.validator import pauses, trail
from stepjudge.validator.authors import refuse_copy
from stepjudge.validator.standings import current_season, rules_of
from stepjudge.validator.turns import enqueue


def receive(store: Store, miner_uid: int, source: Source) -> str:
    """Returns the submission's id. A refused file is not stored, and costs its miner no wait."""
    with store.reading() as session:  # Refuse what is cheap to refuse, before the static check.
        same_text = Submission.code_hash == source.sha256
        rules = rules_of(_admit(session, miner_uid, same_text, utc_now()))
    strategy, tree = check_apart(source, rules)
    with store.writing() as session:
        now = utc_now()
        season = _admit(session, miner_uid, Submission.syntax_hash == tree, now)
        keep_code(session, source)
        season.submissions += 1
        miner = session.get_one(Miner, miner_uid)
        miner.submitted_at = now
        submission = Submission(
            id=secrets.token_hex(6),
            season=season.number,
            position=season.submissions,
            miner_uid=miner_uid,
            code_hash=source.sha256,
            tree_hash=tree,
            syntax_hash=tree,
            file_name=source.name,
            strategy=asdict(strategy),
            status=Status.PENDING,
            created_at=now,
            updated_at=now,
        )
        enqueue(session, submission, now)
        session.add(submission)
        facts = {"miner": miner.name, "file": source.name, "code_hash": source.sha256}
        trail.record(session, "upload", submission.id, now, **facts, season=season.number)
    return submission.id


def _admit(session: Session, miner_uid: int, same: sa.ColumnElement[bool], now: datetime) -> Season:
    if (season := current_season(session)) is None:
        raise ErrorCode.not_open("The competition hasn't opened: its daemon has never run.")
    pauses.require_uploads_open(session)
    if session.get_one(Miner, miner_uid).token_hash is None:  # An upload can wait for minutes.
        raise ErrorCode.unauthorized("The token (STEPJUDGE_TOKEN) has been revoked.")
    refuse_copy(session, season.number, miner_uid, same)
    last = _wait_began(session, miner_uid, now)
    rules = rules_of(season)
    wait = timedelta(seconds=rules.min_blocks_between_commits * rules.block_time)
    if last and wait and now < last + wait:
        seconds = math.ceil((last + wait - now).total_seconds())
        raise ErrorCode.too_soon(
            f"A miner waits {wait} between submissions. Try again in {timedelta(seconds=seconds)}, "
            f"at {now + timedelta(seconds=seconds + 1):%Y-%m-%d %H:%M:%S} UTC.",
            retry_after_seconds=seconds,
        )
    return season


def _wait_began(session: Session, miner_uid: int, now: datetime) -> datetime | None:
    """Only the host's fault spares a miner the wait. A clock set back doesn't lengthen it."""
    counts = sa.or_(Submission.status != Status.ERROR, Submission.error_code == ErrorCode.cancelled)
    own = sa.select(Submission.created_at).where(Submission.miner_uid == miner_uid, counts)
    last = session.scalar(own.order_by(Submission.number.desc()).limit(1))
    return last and min(last, session.get_one(Miner, miner_uid).submitted_at or now, now)
