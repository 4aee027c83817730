"""Opening the database, at the current schema."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from stepjudge.contract.errors import ErrorCode

SCHEMA = "0004"
READ_ONLY = "stepjudge_read_only"
"""An execution option, for transactions that will not write."""
CHECK_THE_PLACE = "Check STEPJUDGE_HOME, STEPJUDGE_DATABASE_URL and --hparams."
_SCHEMA_LOCK = 0x5E9_5C4E
MIGRATIONS = Path(__file__).parent / "migrations"


@contextmanager
def open_database(url: str | None, home: Path, *, create: bool = True) -> Iterator[sa.Engine]:
    """STEPJUDGE_DATABASE_URL, or `url`, or SQLite in the state folder. Errors leave as Failures."""
    try:
        engine = sa.create_engine(
            _address(os.environ.get("STEPJUDGE_DATABASE_URL") or url, home), pool_pre_ping=True
        )
    except (ArgumentError, ImportError, ValueError) as error:
        raise ErrorCode.invalid_hparams(f"storage.database_url is unusable: {error}") from None
    if engine.dialect.name == "sqlite":
        sa.event.listen(engine, "connect", _configure_sqlite)
        sa.event.listen(engine, "begin", _begin_sqlite)
    place = name_of(engine)
    try:
        if not (create or _exists(engine)):
            raise ErrorCode.not_found(
                f"There is no stepjudge database at {place}. {CHECK_THE_PLACE}"
            )
        with FileLock(home / "schema.lock"), engine.begin() as connection:
            _migrate(connection)
        yield engine
    except SQLAlchemyError as error:
        cause = str(getattr(error, "orig", None) or error).strip()
        raise ErrorCode.database_failed(f"The database {place} failed: {cause}") from error
    finally:
        engine.dispose()


def name_of(engine: sa.Engine) -> str:
    """For messages. SQLAlchemy hides a password, unless it is among the URL's options."""
    if engine.dialect.name == "sqlite":
        return str(engine.url.database)
    return str(engine.url.difference_update_query(["password", "sslpassword"]))


def _exists(engine: sa.Engine) -> bool:
    if engine.dialect.name == "sqlite" and not Path(engine.url.database or "").is_file():
        return False  # Connecting would create it.
    return sa.inspect(engine).has_table("alembic_version")


def _address(url: str | None, home: Path) -> sa.URL:
    if url is None:
        return sa.URL.create("sqlite", database=f"{home}/stepjudge.db")
    address = sa.make_url(url)
    if address.get_backend_name() == "sqlite":
        return address.set(drivername="sqlite")  # The same file, whichever driver was named.
    if address.drivername == "postgresql":
        return address.set(drivername="postgresql+psycopg")
    if address.get_dialect().is_async:
        raise ValueError(f"{address.get_driver_name()} is an asyncio driver. Name a blocking one.")
    return address


def _configure_sqlite(connection: Any, record: object) -> None:
    # The driver's own transactions leave out DDL, and a migration must be all or nothing.
    connection.isolation_level = None
    for pragma in ("busy_timeout = 30000", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: sa.Connection) -> None:
    # A transaction that starts as a reader fails at once, without waiting, if it meets a writer.
    reader = connection.get_execution_options().get(READ_ONLY)
    connection.exec_driver_sql("BEGIN" if reader else "BEGIN IMMEDIATE")


def _migrate(connection: sa.Connection) -> None:
    if connection.dialect.name == "postgresql":  # Its clients may not share a state folder.
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
    found = None
    if sa.inspect(connection).has_table("alembic_version"):
        found = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if found == SCHEMA:
        return
    if found is not None and not re.fullmatch(r"\d{4}", found):
        raise ErrorCode.invalid_hparams(
            f"The database belongs to another program: its schema is {found!r}. "
            "Point storage.database_url at a new one."
        )
    if found is not None and found > SCHEMA:
        raise ErrorCode.database_too_new(
            f"The database has schema {found}, newer than this release's {SCHEMA}. "
            "Upgrade stepjudge."
        )
    from alembic import command, config  # Slow to import, and rarely needed.

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, SCHEMA)
