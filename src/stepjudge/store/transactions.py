"""Transactions for a competition: writers take turns, and readers never wait for them."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import sqlalchemy as sa
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session
from tenacity import Retrying, retry, retry_if_exception, stop_after_delay, wait_fixed

from stepjudge.contract.errors import ErrorCode
from stepjudge.store.database import READ_ONLY
from stepjudge.store.identity import Original

_WRITERS_LOCK = 0x5E9_1D6E
_SWITCH_SECONDS = 30
_RETRY_SECONDS = 2


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, OperationalError):
        logging.getLogger("stepjudge").warning("The database is unavailable: %s", error.orig)
    return isinstance(error, OperationalError)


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
        self._original = Original(self._reader)

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """One consistent snapshot."""
        with Session(self._reader) as session:
            self._original.require(session)
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Alone among all processes, so what it has read stays true until it commits."""
        with self._turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            self._original.require(session)
            if not self._sqlite:
                session.execute(sa.select(sa.func.pg_advisory_xact_lock(_WRITERS_LOCK)))
            yield session
            if self._sqlite:  # The wait for the lock may have been long.
                self._original.require(session)

    @retry(retry=retry_if_exception(_is_outage), wait=wait_fixed(_RETRY_SECONDS))
    def insist(self, write: Callable[[Session], object]) -> None:
        """Wait out the database. A verdict that was dropped would give its file a second chance."""
        with self.writing() as session:
            write(session)


def _use_write_ahead_log(engine: sa.Engine) -> None:
    """If the switch meets a writer, SQLite fails it at once, whatever its busy_timeout."""
    busy = retry_if_exception(lambda e: getattr(e, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY)
    stop = stop_after_delay(_SWITCH_SECONDS)
    patiently = Retrying(retry=busy, stop=stop, wait=wait_fixed(0.05), reraise=True)
    try:
        with closing(engine.raw_connection()) as connection:
            patiently(connection.cursor().execute, "PRAGMA journal_mode = WAL")
    except sqlite3.Error as error:
        message = f"The database {engine.url.database} failed: {error}"
        raise ErrorCode.database_failed(message) from error
