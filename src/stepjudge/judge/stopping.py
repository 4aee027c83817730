"""Ending an evaluation early. The judge looks wherever it waits, and cleans up as after a crash."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event, current_thread, main_thread
from typing import NoReturn

from stepjudge.contract.errors import ErrorCode

_SIGNAL: ContextVar[Event | None] = ContextVar("stop", default=None)
_interrupted = False


def interrupt(number: int, frame: object) -> NoReturn:
    """A signal handler: clean up and end, as after Ctrl-C."""
    global _interrupted
    _interrupted = True
    raise KeyboardInterrupt


def raise_if_interrupted() -> None:
    """Python drops an exception in a finalizer, and pydantic turns one into an error of its own."""
    if _interrupted and current_thread() is main_thread():
        raise KeyboardInterrupt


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
    raise_if_interrupted()
    if stop_is_asked():
        raise ErrorCode.cancelled("The run was stopped.")
