"""A private folder for each run, which a later judge removes if this one is killed."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from stepjudge.paths import write_atomically


@contextmanager
def run_folder(home: Path) -> Iterator[Path]:
    runs = home / "runs"
    with FileLock(home / "runs.lock"):  # Or a sweep could take a folder that is not yet held.
        runs.mkdir(exist_ok=True)
        for leftover in runs.iterdir():
            with suppress(OSError), FileLock(leftover / "lock", blocking=False):
                shutil.rmtree(leftover)  # Its judge is gone, or the lock would have raised.
        folder = Path(tempfile.mkdtemp(dir=runs))
        held = FileLock(folder / "lock").acquire()
    with held:
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def owner_id(home: Path) -> str:
    """Not the path, which judges in different containers may share."""
    path = home / "owner"
    with FileLock(home / "runs.lock"):
        if not path.exists():
            write_atomically(path, secrets.token_hex(8).encode())
        return path.read_text()
