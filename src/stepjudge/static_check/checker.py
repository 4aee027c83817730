"""The whole static check of a stranger's file, in another process and under limits.

Starting Python and importing the check costs ten times what an ordinary check does. So a *checker*
stays, and forks for each file: the limits start afresh, and no file leaves anything behind.
It reads a request from each line of its input, and ends when that closes.
"""

import atexit
import json
import os
import resource
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from dataclasses import asdict
from queue import Empty, LifoQueue
from typing import TYPE_CHECKING, Any, NamedTuple

from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.contract.source import Source
from stepjudge.static_check import syntax
from stepjudge.static_check.check import check_source
from stepjudge.static_check.findings import Finding, refusal
from stepjudge.static_check.policy import Policy
from stepjudge.static_check.strategy import Strategy
from stepjudge.static_check.tree_hash import tree_hash

if TYPE_CHECKING:
    from stepjudge.hparams.settings import Hparams

# Only a starved host gets this far: the limit on CPU time ends any file long before.
_WALL_SECONDS = 300

_idle: LifoQueue["subprocess.Popen[bytes]"] = LifoQueue()


class Checked(NamedTuple):
    strategy: Strategy
    tree_hash: str


def check_apart(source: Source, hparams: "Hparams") -> Checked:
    """As `static_check`. Threads may call it at once, and each gets a checker to itself."""
    request = {
        "source": asdict(source),
        "ranks": hparams.ranks,
        "policy": (hparams.static_check.forbidden, hparams.static_check.allowed),
        "seconds": syntax.COMPILE_CPU_SECONDS,
        "memory": syntax.COMPILE_MEMORY_BYTES,
    }
    try:
        answer = _ask(json.dumps(request).encode() + b"\n")
    except OSError as error:  # Its text may have a path, and the miner sees this.
        raise ErrorCode.check_failed(f"The static check could not run: {error.strerror}.") from None
    if "code" in answer:
        raise ErrorCode[answer["code"]](answer["message"], **answer["details"])
    return Checked(Strategy(**answer["strategy"]), answer["tree_hash"])


def _ask(request: bytes) -> Any:
    checker = _take()
    assert checker.stdin and checker.stdout
    try:
        checker.stdin.write(request)
        checker.stdin.flush()
        if not (line := checker.stdout.readline()).endswith(b"\n"):
            raise ErrorCode.check_failed("The static check was ended from outside. Try again.")
    except BaseException:
        _end(checker)
        raise
    _idle.put(checker)
    return json.loads(line)


def _take() -> "subprocess.Popen[bytes]":
    with suppress(Empty):
        while (checker := _idle.get_nowait()).poll() is not None:
            _end(checker)
        return checker
    command = [sys.executable, "-P", "-m", "stepjudge.static_check.checker"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)


def _end(checker: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), checker:
        checker.kill()


@atexit.register
def _end_idle() -> None:
    with suppress(Empty):
        while True:
            _end(_idle.get_nowait())


def _answer(request: dict[str, Any]) -> str:
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.close(reader)
            os.dup2(writer, 1)  # So that the caller hears at once if the checker is killed.
            _limit(request["seconds"], request["memory"])
            with os.fdopen(writer, "w") as pipe:
                pipe.write(_check(request))
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        answer = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == 0:
        return answer
    if status in (-signal.SIGXCPU, -signal.SIGSEGV):
        return _spell(_too_complex(request))
    return _spell(ErrorCode.check_failed(f"The static check ended with status {status}."))


def _limit(seconds: int, memory: int) -> None:
    # The soft limit's signal tells a slow file from a kill by the host.
    limits = {
        resource.RLIMIT_CPU: (seconds, seconds + 1),
        resource.RLIMIT_AS: (memory, memory),
        resource.RLIMIT_CORE: (0, 0),
    }
    for kind, limit in limits.items():
        if not 0 <= resource.getrlimit(kind)[1] < limit[1]:
            resource.setrlimit(kind, limit)
    signal.alarm(_WALL_SECONDS)


def _check(request: dict[str, Any]) -> str:
    source = Source(**request["source"])
    with suppress(MemoryError, RecursionError):
        try:
            strategy = check_source(source, request["ranks"], Policy(*request["policy"]))
        except Failure as failure:
            return _spell(failure)
        return json.dumps({"strategy": asdict(strategy), "tree_hash": tree_hash(source)})
    return _spell(_too_complex(request))


def _too_complex(request: dict[str, Any]) -> Failure:
    reason = (
        f"the file is too complex to check in {request['seconds']} CPU seconds and "
        f"{request['memory'] >> 20:,} MiB. Remove generated and unused code."
    )
    return refusal(request["source"]["name"], [Finding(ErrorCode.syntax_error, 1, "size", reason)])


def _spell(failure: Failure) -> str:
    return json.dumps(
        {"code": failure.code, "message": failure.message, "details": failure.details}
    )


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Its caller may have been killed.
    for line in sys.stdin:
        if line.endswith("\n"):
            print(_answer(json.loads(line)), flush=True)
