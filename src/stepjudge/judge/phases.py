"""An evaluation's phases: announced as they start, and timed."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from stepjudge.judge.stopping import stop_if_asked

OnPhase = Callable[[str], None]


@dataclass(frozen=True)
class Phases:
    seconds: dict[str, float]
    announce: OnPhase

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        stop_if_asked()
        self.announce(name)
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - start
