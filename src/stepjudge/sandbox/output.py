"""What a sandbox prints."""

import io
import threading
import time
from collections.abc import Iterable, Iterator

_KEPT_OUTPUT = 16_000
_LONGEST_LINE = 4000


class Output:
    """Drains a program's output, counts it and keeps its end."""

    def __init__(self) -> None:
        self.size = 0
        self._end = b""
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def follow(self, chunks: Iterable[bytes], rank: int | None = None) -> None:
        """The lines of a rank's own stream are marked with it."""
        mark = b"" if rank is None else b"[rank %d] " % rank
        self._threads.append(threading.Thread(target=self._drain, args=(chunks, mark), daemon=True))
        self._threads[-1].start()

    def _drain(self, chunks: Iterable[bytes], mark: bytes) -> None:
        for chunk in _whole_lines(chunks) if mark else chunks:
            kept = chunk[-_KEPT_OUTPUT:]
            marked = b"".join(mark + line for line in io.BytesIO(kept))
            with self._lock:
                self.size += len(chunk)
                self._end += marked
                if len(self._end) > _KEPT_OUTPUT:  # The rest of a cut line would have no mark.
                    self._end = self._end[-_KEPT_OUTPUT:].split(b"\n", int(bool(mark)))[-1]

    def wait(self, seconds: float) -> bool:
        """Wait for the last writer to go, and say whether it did."""
        end = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(0, end - time.monotonic()))
        return not any(thread.is_alive() for thread in self._threads)

    def all_open(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def text(self) -> str:
        return self._end.decode(errors="replace")


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """So that two ranks' lines don't mix. An overlong one is broken."""
    rest = b""
    for chunk in chunks:
        lines, newline, rest = (rest + chunk).rpartition(b"\n")
        yield lines + newline
        if len(rest) > _LONGEST_LINE:
            yield rest + b"\n"
            rest = b""
    yield rest and rest + b"\n"
