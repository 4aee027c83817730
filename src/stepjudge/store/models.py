"""The tables. Every change to them needs a migration in migrations/versions."""

from datetime import UTC, datetime
from enum import StrEnum, auto
from typing import Any

from sqlalchemy import (
    JSON,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    MetaData,
    String,
    Text,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship


def utc_now() -> datetime:
    return datetime.now(UTC)


class UtcTime(TypeDecorator[datetime]):
    """SQLite drops time zones, so times are stored in UTC and get theirs back when read."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    # SQLite alters a table by copying it, which needs every constraint to have a name.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        }
    )


class Code(Base):
    """A submitted file's text, by its hash."""

    __tablename__ = "code"

    sha256: Mapped[str] = mapped_column(String(64), primary_key=True)
    text: Mapped[str] = mapped_column(Text)


class LocalRun(Base):
    """One `stepjudge run`."""

    __tablename__ = "local_runs"

    id: Mapped[int] = mapped_column(primary_key=True)
    created_at: Mapped[datetime] = mapped_column(UtcTime)
    file_name: Mapped[str] = mapped_column(Text)
    code_hash: Mapped[str] = mapped_column(ForeignKey("code.sha256"))
    hparams_name: Mapped[str] = mapped_column(Text)
    verdict: Mapped[dict[str, Any]] = mapped_column(JSON)


class Season(Base):
    """One benchmark, link, hardware kind and rules version. The latest opened is the current."""

    __tablename__ = "seasons"

    number: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(String(64), unique=True)
    hparams: Mapped[dict[str, Any]] = mapped_column(JSON)
    opened_at: Mapped[datetime] = mapped_column(UtcTime)
    """When a daemon last started on it."""
    heartbeat_at: Mapped[datetime | None] = mapped_column(UtcTime)
    submissions: Mapped[int] = mapped_column(default=0)
    challenger: Mapped[int | None]
    """The submission whose title match is due."""
    standard: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """What its hosts are held to."""


class HostRecord(Base):
    """A machine that judges."""

    __tablename__ = "hosts"

    id: Mapped[int] = mapped_column(primary_key=True)
    address: Mapped[str] = mapped_column(Text, unique=True)
    """Not for the public, which knows it by number."""
    listed_at: Mapped[datetime | None] = mapped_column(UtcTime)
    """When the evaluator last had it. None if that was under other settings."""
    state: Mapped[str] = mapped_column(String(20))
    reason: Mapped[str | None] = mapped_column(Text)
    """Why it is not in service. Fit for the public."""
    facts: Mapped[dict[str, Any]] = mapped_column(JSON, default=dict)
    checked_at: Mapped[datetime | None] = mapped_column(UtcTime)
    check_due_at: Mapped[datetime | None] = mapped_column(UtcTime)

    @staticmethod
    def name_of(number: int) -> str:
        return f"host-{number}"


class Miner(Base):
    __tablename__ = "miners"

    uid: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(String(64), unique=True)
    token_hash: Mapped[str | None] = mapped_column(String(64), unique=True)
    """None once revoked."""
    submitted_at: Mapped[datetime | None] = mapped_column(UtcTime)
    turn: Mapped[int] = mapped_column(default=0)
    """That of its latest file."""


class Submission(Base):
    __tablename__ = "submissions"
    __table_args__ = (
        UniqueConstraint("season", "tree_hash"),
        Index(None, "season", "ranked_score"),
        Index(None, "season", "may_challenge"),
        Index(None, "season", "created_at"),
        Index(None, "season", "position"),
        Index(None, "season", "status", "queued_at"),
        Index(None, "miner_uid", "created_at"),
        Index(None, "code_hash"),
        Index(None, "syntax_hash"),
    )

    number: Mapped[int] = mapped_column(primary_key=True)
    """The order of receipt."""
    id: Mapped[str] = mapped_column(String(32), unique=True)
    season: Mapped[int] = mapped_column(ForeignKey("seasons.number"))
    position: Mapped[int]
    """From 1 within the season."""
    miner_uid: Mapped[int] = mapped_column(ForeignKey("miners.uid"))
    miner: Mapped[Miner] = relationship(lazy="joined", innerjoin=True)
    code_hash: Mapped[str] = mapped_column(ForeignKey("code.sha256"))
    tree_hash: Mapped[str | None] = mapped_column(String(64))
    """None when the same file may be submitted again."""
    syntax_hash: Mapped[str | None] = mapped_column(String(64))
    """The same, kept for good. Schema 0002 didn't keep it after an `error`."""
    file_name: Mapped[str] = mapped_column(Text)
    strategy: Mapped[dict[str, int]] = mapped_column(JSON)
    created_at: Mapped[datetime] = mapped_column(UtcTime)
    updated_at: Mapped[datetime] = mapped_column(UtcTime)

    status: Mapped[str] = mapped_column(String(20))
    turn: Mapped[int] = mapped_column(default=0)
    queued_at: Mapped[datetime] = mapped_column(UtcTime)
    """Its place within that turn of the queue, and the earliest time at which it may run."""
    waited_seconds: Mapped[float | None] = mapped_column(Double)
    round: Mapped[int] = mapped_column(default=1)
    review: Mapped[dict[str, str] | None] = mapped_column(JSON(none_as_null=True))
    error_code: Mapped[str | None] = mapped_column(Text)
    error_message: Mapped[str | None] = mapped_column(Text)
    """Fit for the public."""

    score: Mapped[float | None] = mapped_column(Double)
    spread: Mapped[float | None] = mapped_column(Double)
    """The range of its runs' MFU, as a share of the score. None after a single run."""
    scored_round: Mapped[int] = mapped_column(default=0)
    scored_runs: Mapped[int] = mapped_column(default=0)
    scored_host: Mapped[int | None] = mapped_column(ForeignKey("hosts.id"))
    """Where the runs of its score took place. None if on several hosts."""
    held: Mapped[str | None] = mapped_column(Text)
    released: Mapped[str | None] = mapped_column(Text)
    """The reasons for holding it that the operator has dismissed."""
    disqualified: Mapped[str | None] = mapped_column(Text)
    ranked_score: Mapped[float | None] = mapped_column(Double)
    """The score, unless it is held or disqualified."""
    may_challenge: Mapped[bool] = mapped_column(default=False)
    """Its score has not been measured against the holder's yet."""


class Move(Base):
    """A season that a file has been moved out of."""

    __tablename__ = "moves"

    submission: Mapped[int] = mapped_column(ForeignKey("submissions.number"), primary_key=True)
    season: Mapped[int] = mapped_column(ForeignKey("seasons.number"), primary_key=True)
    at: Mapped[datetime] = mapped_column(UtcTime)
    result: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """What it had there, if it had been judged."""


class Origin(Base):
    """Where the database was last served from. A restored one is somewhere else."""

    __tablename__ = "origin"

    id: Mapped[int] = mapped_column(primary_key=True)
    place: Mapped[str] = mapped_column(Text)


class Reference(Base):
    """A reference that a host has used, and so most likely has in its cache."""

    __tablename__ = "cached_references"

    draw: Mapped[int] = mapped_column(ForeignKey("draws.id"), primary_key=True)
    run: Mapped[int] = mapped_column(primary_key=True)
    replicas: Mapped[int] = mapped_column(primary_key=True)
    host: Mapped[int] = mapped_column(ForeignKey("hosts.id"), primary_key=True)


class Draw(Base):
    """A secret that seeds the runs of submissions up to `horizon`, all received before it.

    A title match's own has a horizon of 0.
    """

    __tablename__ = "draws"

    id: Mapped[int] = mapped_column(primary_key=True)
    horizon: Mapped[int]
    secret: Mapped[str] = mapped_column(String(32))


class Stage(StrEnum):
    PAIRS = auto()
    AUDIT = auto()
    WON = auto()
    LOST = auto()


class TitleMatch(Base):
    """Runs in turns of a challenger and the crown's holder, as scored in these rounds.

    Where there was no holder, the challenger stands for both, and is only audited.
    """

    __tablename__ = "duels"

    id: Mapped[int] = mapped_column(primary_key=True)
    challenger: Mapped[int] = mapped_column(ForeignKey("submissions.number"))
    challenger_round: Mapped[int]
    holder: Mapped[int] = mapped_column(ForeignKey("submissions.number"))
    holder_round: Mapped[int]
    host: Mapped[int] = mapped_column(ForeignKey("hosts.id"))
    """All its pairs are played there. If that host is lost, a new match starts from nothing."""
    draw: Mapped[int | None]
    stage: Mapped[str] = mapped_column(String(20))
    queued_at: Mapped[datetime] = mapped_column(UtcTime)
    challenger_score: Mapped[float | None] = mapped_column(Double)
    holder_score: Mapped[float | None] = mapped_column(Double)
    gain: Mapped[float | None] = mapped_column(Double)


class Reign(Base):
    """One spell of a submission with the crown. Only its end is ever filled in."""

    __tablename__ = "reigns"
    __table_args__ = (Index(None, "season", "until"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    season: Mapped[int] = mapped_column(ForeignKey("seasons.number"))
    submission: Mapped[int] = mapped_column(ForeignKey("submissions.number"))
    holder: Mapped[Submission] = relationship(lazy="joined", innerjoin=True)
    title_match: Mapped[int | None] = mapped_column("duel", ForeignKey("duels.id"))
    score: Mapped[float] = mapped_column(Double)
    gain: Mapped[float] = mapped_column(Double)
    threshold: Mapped[float] = mapped_column(Double)
    """All three as they were at its start."""
    since: Mapped[datetime] = mapped_column(UtcTime)
    until: Mapped[datetime | None] = mapped_column(UtcTime)
    began_by: Mapped[str] = mapped_column(String(20))
    ended_by: Mapped[str | None] = mapped_column(String(20))


class Event(Base):
    """One entry of the trail."""

    __tablename__ = "events"
    __table_args__ = (Index(None, "kind"), Index(None, "subject"))

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(UtcTime)
    kind: Mapped[str] = mapped_column(String(40))
    subject: Mapped[str] = mapped_column(Text)
    details: Mapped[dict[str, Any]] = mapped_column(JSON)

    def as_json(self) -> dict[str, Any]:
        fields = {"kind": self.kind, "subject": self.subject, "details": self.details}
        return {"id": self.id, "at": self.at.isoformat(), **fields}


class Bookmark(Base):
    """The last event that the log or the webhook has been told of."""

    __tablename__ = "bookmarks"

    reader: Mapped[str] = mapped_column(String(20), primary_key=True)
    event: Mapped[int]


class Pause(Base):
    """There is one row while the competition is paused."""

    __tablename__ = "pauses"

    id: Mapped[int] = mapped_column(primary_key=True)
    since: Mapped[datetime] = mapped_column(UtcTime)
    reason: Mapped[str] = mapped_column(Text)
    uploads: Mapped[bool]
    """Whether uploads are refused too."""


class Judging(Base):
    """One run of a submission. It is never rewritten once it has ended."""

    __tablename__ = "judgings"
    __table_args__ = (
        Index(None, "submission"),
        Index(None, "duel"),
        Index(None, "state", "ended_at"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    submission: Mapped[int] = mapped_column(ForeignKey("submissions.number"))
    round: Mapped[int]
    title_match: Mapped[int | None] = mapped_column("duel", ForeignKey("duels.id"))
    draw: Mapped[int] = mapped_column(ForeignKey("draws.id"))
    run: Mapped[int]
    """Which of the draw's seeds it has."""
    audit: Mapped[bool] = mapped_column(default=False)
    host: Mapped[int] = mapped_column(ForeignKey("hosts.id"))
    job_id: Mapped[str] = mapped_column(String(32))
    """What its host knows it by. Secret, since it fetches the verdict."""
    state: Mapped[str] = mapped_column(String(20))
    """running, then done or given_up."""
    phase: Mapped[str | None] = mapped_column(Text)
    started_at: Mapped[datetime] = mapped_column(UtcTime)
    ended_at: Mapped[datetime | None] = mapped_column(UtcTime)
    verdict: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
