"""The judge in a child process, so that no request competes with its clock for one interpreter.

Each line that it reads is an order, or names a job to stop. It writes a line for each step of
progress. When its parent goes, however that happens, it destroys its sandbox and ends.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.verdict import Verdict
from stepjudge.fleet.worker.messages import Order, Progress
from stepjudge.judge.stopping import interrupt, raise_if_interrupted, stopped_by

_STOP = b"stop "


class JudgeProcess:
    def __init__(self) -> None:
        self._child = _spawn()  # Now, so that the first job doesn't wait for its imports.
        self._closed = False

    def run(self, order: Order) -> Iterator[Progress]:
        """The last that it yields has a verdict."""
        started = time.monotonic()
        # A judge that hangs would leave its host busy for good.
        limit = threading.Timer(order.allowed_seconds, lambda: self._child.kill())
        limit.daemon = True
        limit.start()
        try:
            if self._child.poll() is not None and not self._closed:
                self._child = _spawn()
            assert self._child.stdin and self._child.stdout
            self._child.stdin.write(order.model_dump_json().encode() + b"\n")
            self._child.stdin.flush()
            for line in self._child.stdout:
                yield (progress := Progress.model_validate_json(line))
                if progress.result:
                    return
            cause = f"it ended with status {self._child.wait()}"
        except (OSError, ValueError) as error:
            self._end()
            cause = type(error).__name__
        finally:
            limit.cancel()
        if time.monotonic() - started >= order.allowed_seconds:
            cause = f"it gave no verdict in {order.allowed_seconds:.0f} s"
        failure = ErrorCode.judge_failed(f"The judge's process failed: {cause}.")
        yield Progress.ended(Verdict(seed=order.job.seed).failed(failure))

    def stop(self, job_id: str) -> None:
        assert self._child.stdin
        with suppress(OSError, ValueError):  # The judge has gone, and `run` says so.
            self._child.stdin.write(_STOP + job_id.encode() + b"\n")
            self._child.stdin.flush()

    def close(self) -> None:
        self._closed = True
        self._end()

    def _end(self) -> None:
        assert self._child.stdin
        with suppress(OSError):
            self._child.stdin.close()
        self._child.wait()


def _spawn() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "stepjudge.fleet.worker.judge_process"],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )


def _serve() -> None:
    from stepjudge.fleet.evaluators.local import LocalHost

    replies = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8")
    os.dup2(2, 1)  # Whatever a library prints must not pass for a reply.
    orders: SimpleQueue[bytes] = SimpleQueue()
    stops: dict[str, threading.Event] = {}  # A stop can overtake its order.
    main = threading.get_ident()

    def listen() -> None:
        with os.fdopen(os.dup(0), "rb") as lines:
            for line in lines:
                if line.startswith(_STOP):
                    stops.setdefault(line.split()[1].decode(), threading.Event()).set()
                else:
                    orders.put(line)
        signal.pthread_kill(main, signal.SIGTERM)

    def reply(progress: Progress) -> None:
        with suppress(BrokenPipeError):
            print(progress.model_dump_json(), file=replies)

    def stop(number: int, frame: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second one must not cut the cleaning.
        interrupt(number, frame)

    signal.signal(signal.SIGTERM, stop)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    threading.Thread(target=listen, daemon=True).start()
    with (host := LocalHost()).starting_ahead():
        while True:
            raise_if_interrupted()
            order = Order.parse(orders.get())
            with stopped_by(stops.setdefault(order.job_id, threading.Event())):
                verdict = host.evaluate(order.job_id, order.job, lambda p: reply(Progress(phase=p)))
            reply(Progress.ended(verdict))
            del stops[order.job_id]


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _serve()
