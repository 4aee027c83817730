"""Transactions for a competition: writers take turns, and readers never wait for them."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import sqlalchemy as sa
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from stepjudge.contract.errors import ErrorCode
from stepjudge.store.database import READ_ONLY

_WRITERS_LOCK = 0x5E9_1D6E
_SWITCH_SECONDS = 30
_RETRY_SECONDS = 2


class Store:
    def __init__(self, engine: sa.Engine) -> None:
        self.engine = engine
        self._sqlite = engine.dialect.name == "sqlite"
        # Threads queue here. In SQLite's own wait, which is a poll, some would starve.
        self._turn = threading.Lock()
        if self._sqlite:
            self._reader = engine.execution_options(**{READ_ONLY: True})
            _use_write_ahead_log(engine)
        else:
            self._reader = engine.execution_options(isolation_level="REPEATABLE READ")

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """One consistent snapshot."""
        with Session(self._reader) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Alone among all processes, so what it has read stays true until it commits."""
        with self._turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            if not self._sqlite:
                session.execute(sa.select(sa.func.pg_advisory_xact_lock(_WRITERS_LOCK)))
            yield session

    def insist(self, write: Callable[[Session], object]) -> None:
        """Wait out the database. A verdict that was dropped would give its file a second chance."""
        while True:
            try:
                with self.writing() as session:
                    write(session)
                return
            except OperationalError as error:
                logging.getLogger("stepjudge").warning(
                    "The database is unavailable: %s", error.orig
                )
                time.sleep(_RETRY_SECONDS)


def _use_write_ahead_log(engine: sa.Engine) -> None:
    """If the switch meets a writer, SQLite fails it at once, whatever its busy_timeout."""
    deadline = time.monotonic() + _SWITCH_SECONDS
    with closing(engine.raw_connection()) as connection:
        while True:
            try:
                connection.cursor().execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.Error as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    message = f"The database {engine.url.database} failed: {error}"
                    raise ErrorCode.database_failed(message) from error
                time.sleep(0.05)
