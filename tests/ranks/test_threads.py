"""Telling a thread that only another can wake from one that will go on by itself."""

import os
import queue
import sys
import threading
from concurrent.futures import Future
from contextlib import contextmanager

import pytest

from stepjudge.ranks.journal import threads
from stepjudge.ranks.journal.threads import State
from tests.support import wait_for


@contextmanager
def standing_in(wait, release):
    """Gives a function that tells the state of a thread in `wait`."""
    thread = threading.Thread(target=wait, daemon=True)
    thread.start()
    try:
        yield lambda: threads.state_of(thread, sys._current_frames()[thread.ident], __file__)
    finally:
        release()
        thread.join()


def becomes(state, expected):
    """On its way into the wait, the thread passes through other states."""
    return wait_for(lambda: all(state() is expected for _ in range(20)), 30)


@pytest.mark.parametrize("kernel_tells", [True, False])
@pytest.mark.parametrize(("timeout", "expected"), [(None, State.held), (600, State.napping)])
def test_a_wait_is_endless_only_without_a_timeout(timeout, expected, kernel_tells, monkeypatch):
    if not kernel_tells:
        monkeypatch.setattr(threads, "_SYSTEM_CALLS", None)
    event, future, items = threading.Event(), Future(), queue.Queue()
    for wait, release in (
        (lambda: event.wait(timeout), event.set),
        (lambda: future.result(timeout), lambda: future.set_result(1)),
        (lambda: items.get(timeout=timeout), lambda: items.put(1)),
    ):
        with standing_in(wait, release) as state:
            assert becomes(state, expected)


@pytest.mark.parametrize(("kernel_tells", "expected"), [(1, State.expecting), (0, State.running)])
def test_a_thread_that_reads_a_pipe_is_not_held(kernel_tells, expected, monkeypatch):
    if not kernel_tells:
        monkeypatch.setattr(threads, "_SYSTEM_CALLS", None)
    near, far = os.pipe()
    with standing_in(lambda: os.read(near, 1), lambda: os.close(far)) as state:
        assert becomes(state, expected)
    os.close(near)


def test_a_thread_that_waits_inside_the_compiler_is_not_held():
    done = threading.Event()
    code = compile("done.wait()", "/lib/torch/_inductor/async_compile.py", "eval")
    with standing_in(lambda: eval(code, {"done": done}), done.set) as state:
        assert becomes(state, State.expecting)
