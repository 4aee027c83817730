"""A bounded, self-verifying store of trusted runs. No sandbox ever sees its folder."""

import hashlib
import mmap
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stepjudge.paths import PARTIAL, write_atomically

_DIGEST = 32
_ABANDONED_SECONDS = 3600


@dataclass(frozen=True)
class Cache:
    """Entries are only ever replaced or unlinked, so a reader's mapping stays whole."""

    folder: Path
    capacity: int

    def get(self, key: str) -> memoryview | None:
        """An entry, unless it is absent or damaged."""
        try:
            with (self.folder / key).open("rb") as file:
                data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
                os.utime(file.fileno())
        except (OSError, ValueError):
            return None
        return data[:-_DIGEST] if data[-_DIGEST:] == _digest(key, data[:-_DIGEST]) else None

    def has_any(self, prefix: str) -> bool:
        return any(self.folder.glob(f"{prefix}*"))

    def put(self, key: str, data: bytes | memoryview) -> None:
        if len(data) + _DIGEST <= self.capacity:
            write_atomically(self.folder / key, data, _digest(key, data))
            self._trim()

    def _trim(self) -> None:
        entries = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                status = path.stat()
                if path.suffix != PARTIAL:
                    entries.append((status.st_mtime_ns, status.st_size, path))
                elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
        used = 0
        for _, size, path in sorted(entries, reverse=True):
            used += size
            if used > self.capacity:
                path.unlink(missing_ok=True)


def _digest(key: str, data: bytes | memoryview) -> bytes:
    """It covers the key too, so an entry under the wrong name is refused."""
    digest = hashlib.sha256(key.encode())
    digest.update(data)
    return digest.digest()
