"""A consistent copy of the database, taken while it is in use."""

import os
import sqlite3
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from stepjudge.contract.errors import ErrorCode
from stepjudge.store.database import CHECK_THE_PLACE, name_of
from stepjudge.store.identity import place_of
from stepjudge.store.models import LocalRun, Miner, Origin, Season


def back_up(engine: sa.Engine, target: Path) -> None:
    """The file appears whole or not at all. It holds seeds, so only its owner can read it."""
    if target.exists() or not target.parent.is_dir():
        raise ErrorCode.invalid_option(f"Give a new file in a folder that exists, not {target}.")
    with tempfile.NamedTemporaryFile(dir=target.parent, suffix=".partial") as draft:
        if engine.dialect.name == "sqlite":
            _copy_sqlite(engine.url, draft.name)
        else:
            _note_origin(engine)
            _dump_postgres(engine.url, draft.name)
        os.fsync(draft.fileno())
        os.link(draft.name, target)


def require_records(session: Session, engine: sa.Engine) -> None:
    """Looking for records in the wrong state folder can leave an empty database there."""
    if not any(
        session.scalar(sa.select(sa.select(table).exists())) for table in (Season, Miner, LocalRun)
    ):
        raise ErrorCode.not_found(f"The database {name_of(engine)} is empty. {CHECK_THE_PLACE}")


def _copy_sqlite(url: sa.URL, path: str) -> None:
    try:
        with (
            closing(sqlite3.connect(url.database or "", timeout=30)) as source,
            closing(sqlite3.connect(path)) as copy,
        ):
            source.backup(copy)
            with copy:
                copy.execute("INSERT OR REPLACE INTO origin VALUES (1, 'a backup')")
            copy.execute("PRAGMA journal_mode = DELETE")  # So that it is one file.
    except sqlite3.Error as error:
        raise ErrorCode.database_failed(f"The backup failed: {error}") from error


def _note_origin(engine: sa.Engine) -> None:
    """A dump can't be marked afterwards. One of a read-only server has the daemon's note."""
    with suppress(DBAPIError), Session(engine) as session, session.begin():
        session.add(Origin(id=1, place=place_of(session)))


def _dump_postgres(url: sa.URL, path: str) -> None:
    # The password stays off the command line, which every user can read.
    address = sa.URL.create("postgresql", url.username, None, url.host, url.port, url.database)
    address = address.set(query=url.query).difference_update_query(["password"])
    password = url.normalized_query.get("password", (url.password,))[-1]
    secret = {"PGPASSWORD": password} if password else {}
    command = ["pg_dump", "--format=custom", "--no-password", f"--file={path}", str(address)]
    try:
        done = subprocess.run(command, env=os.environ | secret, capture_output=True, text=True)
    except FileNotFoundError:
        raise ErrorCode.database_failed("pg_dump is missing. Install postgresql-client.") from None
    if done.returncode:
        raise ErrorCode.database_failed(f"pg_dump failed: {done.stderr.strip()}")
