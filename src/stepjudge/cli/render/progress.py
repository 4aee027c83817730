"""Live progress on stderr."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from stepjudge.cli.common import say


@contextmanager
def showing_phases(kept: int = 4) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, after `kept` earlier phases. Elsewhere, a line for each phase."""
    console = Console(stderr=True)
    start = time.monotonic()
    if not console.is_terminal:
        yield lambda phase: say(f"[{time.monotonic() - start:5.1f} s] {phase}")
        return
    done: list[str] = []
    # Few frames: this process shares the cores with a timed run.
    with console.status("", refresh_per_second=3) as status:

        def show(phase: str) -> None:
            earlier = "".join(f"{name} > " for name in done[len(done) - min(kept, len(done)) :])
            status.update(Text.assemble((earlier, "dim"), (phase, "bold")))
            done.append(phase)

        yield show
