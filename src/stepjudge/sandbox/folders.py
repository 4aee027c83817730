"""A private folder for each run, which a later judge removes if this one is killed."""

import fcntl
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stepjudge.paths import locked, write_atomically


@contextmanager
def run_folder(home: Path) -> Iterator[Path]:
    runs = home / "runs"
    with locked(home / "runs.lock"):  # Or a sweep could take a folder that is not yet held.
        runs.mkdir(exist_ok=True)
        for leftover in runs.iterdir():
            with suppress(OSError):
                os.close(_hold(leftover))
                shutil.rmtree(leftover)
        folder = Path(tempfile.mkdtemp(dir=runs))
        hold = _hold(folder)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(hold)


def owner_id(home: Path) -> str:
    """Not the path, which judges in different containers may share."""
    path = home / "owner"
    with locked(home / "runs.lock"):
        if not path.exists():
            write_atomically(path, secrets.token_hex(8).encode())
        return path.read_text()


def _hold(folder: Path) -> int:
    """Lock a folder for as long as this process lives. Raises if its owner still does."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
