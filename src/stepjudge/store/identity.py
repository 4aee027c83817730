"""Whether the database is still the one that was opened. Writes to a deleted file succeed."""

import logging
import os
import weakref
from pathlib import Path
from typing import ClassVar

import sqlalchemy as sa
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

_PLACE = sa.text(
    "SELECT concat(oid, '/', to_regclass('submissions')::oid) FROM pg_database "
    "WHERE datname = current_database()"
)
_WRITE_AHEAD = 2
# SQLite applies whatever log it finds to whatever file is there.
_LOG_ADVICE = (
    " If it was only moved, move it back and keep its -wal file, which has the latest records."
    " Before you put a backup there, remove the -wal and -shm files."
)


def place_of(session: Session) -> str:
    """On PostgreSQL, a restored database has another."""
    sqlite = session.get_bind().dialect.name == "sqlite"
    return "sqlite" if sqlite else str(session.scalar(_PLACE))


class _OpenFile:
    """Closing a descriptor drops SQLite's locks in this whole process, so stores share one."""

    shared: ClassVar["weakref.WeakValueDictionary[tuple[int, int], _OpenFile]"] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)

    def header(self) -> tuple[bool, int]:
        """Whether it has a write-ahead log, as no backup does, and its `user_version`."""
        data = os.pread(self.descriptor, 64, 0).ljust(64, b"\0")
        return data[18] == _WRITE_AHEAD, int.from_bytes(data[60:])


def _inode(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino


class Original:
    def __init__(self, reader: sa.Engine) -> None:
        self._path, self._place, self._complained = Path(reader.url.database or ""), None, False
        with Session(reader) as session:
            if reader.dialect.name != "sqlite":
                self._place = place_of(session)
                return
            stamp = session.scalar(sa.text("PRAGMA user_version"))
        self._log = Path(f"{self._path.resolve()}-wal")
        self._inode = _inode(self._path) or (0, 0)
        self._file = _OpenFile.shared.get(self._inode) or _OpenFile(self._path)
        _OpenFile.shared[self._inode] = self._file
        # The file lags behind its log, so it may not have its stamp yet.
        self._headers = {self._file.header(), (True, stamp)}

    def require(self, session: Session) -> None:
        """It fails as an outage does, so that callers refuse or wait, and lose nothing."""
        if self._place:
            intact = place_of(session) == self._place
        else:
            intact = _inode(self._path) == self._inode and self._file.header() in self._headers
            if intact:
                session.execute(sa.text("PRAGMA user_version"))  # It opens the log.
                intact = self._log.exists()
        if intact:
            return
        message = (
            f"The database {self._path} has been deleted or replaced. Nothing is stored until "
            "you stop stepjudge, put the right one in place, and start it again."
        )
        if not self._complained:
            self._complained = True
            logging.getLogger("stepjudge").error(
                "%s%s", message, "" if self._place else _LOG_ADVICE
            )
        raise OperationalError(None, None, OSError(message))
