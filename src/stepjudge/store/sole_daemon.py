"""One daemon to a database. The system holds the lock, so it ends with a daemon that is killed."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock, Timeout
from sqlalchemy.exc import DBAPIError, OperationalError

from stepjudge.contract.errors import ErrorCode

_DAEMON_LOCK = 0x5E9_DAE0
_LOCK_NOT_AVAILABLE = "55P03"
_TAKEN = "A daemon is already running on this database."
_SETTINGS = {
    "lock_timeout": "2s",  # For the server to notice a daemon that has just been killed.
    "idle_session_timeout": "0",
    # A daemon whose machine has died closes nothing. These free its lock in about a minute.
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
}


@contextmanager
def sole_daemon(engine: sa.Engine) -> Iterator[Callable[[], None]]:
    """Yields a function that raises if another daemon has since taken the database."""
    if engine.dialect.name != "sqlite":
        with closing(_ServerLock(engine)) as held:
            held.take()
            yield held.keep
        return
    try:
        lock = FileLock(f"{Path(engine.url.database or '').resolve()}.lock").acquire(timeout=0)
    except Timeout:
        raise ErrorCode.invalid_option(_TAKEN) from None
    with lock:
        yield lambda: None


class _ServerLock:
    """It goes with its connection, so after an outage it must be taken again."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = sa.create_engine(
            engine.url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool
        )
        self._connection: sa.Connection | None = None

    def take(self) -> None:
        self._connection = connection = self._engine.connect()
        known = "SELECT set_config(name, :value, false) FROM pg_settings WHERE name = :name"
        try:
            for name, value in _SETTINGS.items():
                connection.execute(sa.text(known), {"name": name, "value": value})
            connection.execute(sa.select(sa.func.pg_advisory_lock(_DAEMON_LOCK)))
        except DBAPIError as error:
            self.close()
            if getattr(error.orig, "sqlstate", None) == _LOCK_NOT_AVAILABLE:
                raise ErrorCode.invalid_option(_TAKEN) from None
            raise

    def keep(self) -> None:
        if self._connection:
            with suppress(DBAPIError):
                self._connection.execute(sa.select(1))
                return
            self.close()
        with suppress(OperationalError):  # While the server is down, nobody else has it.
            self.take()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
