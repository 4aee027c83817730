"""Ending an evaluation early. The judge looks wherever it waits, and cleans up as after a crash."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

from stepjudge.contract.errors import ErrorCode

_SIGNAL: ContextVar[Event | None] = ContextVar("stop", default=None)


@contextmanager
def stopped_by(signal: Event) -> Iterator[None]:
    """For what this thread evaluates, here or on another machine."""
    token = _SIGNAL.set(signal)
    try:
        yield
    finally:
        _SIGNAL.reset(token)


def stop_is_asked() -> bool:
    signal = _SIGNAL.get()
    return signal is not None and signal.is_set()


def stop_if_asked() -> None:
    if stop_is_asked():
        raise ErrorCode.cancelled("The run was stopped.")
