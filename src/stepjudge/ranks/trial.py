"""Trying the benchmark's model before any rank starts. `stepjudge setup` runs this as a program."""

import os
import sys
from pathlib import Path

import torch
import transformers

from stepjudge.benchmark.model import describe_model
from stepjudge.benchmark.probe import Unjudgeable
from stepjudge.protocol.messages import Crash, Layout, Task
from stepjudge.ranks import bfloat16
from stepjudge.ranks.crash import UnusableModel, describe_crash, unusable_model


def try_model(task: Task, folder: Path) -> Layout | Crash:
    """In a fork, since a process that has run a backward pass can't fork ranks for a GPU."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            with os.fdopen(writing, "w") as pipe:
                outcome = _outcome(task, folder)
                pipe.write(f"{type(outcome).__name__} {outcome.model_dump_json()}")
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        kind, _, body = pipe.read().partition(" ")
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        ended = f"a trial of it on a few tokens ended with status {status}; check its config."
        return describe_crash(UnusableModel(ended))
    return (Layout if kind == Layout.__name__ else Crash).model_validate_json(body)


def _outcome(task: Task, folder: Path) -> Layout | Crash:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.set_num_threads(1)
    aten = torch.library.Library("aten", "IMPL")
    if task.dtype == "bfloat16":
        bfloat16.widen_matmuls(aten)
    try:
        with unusable_model():
            return describe_model(task, folder)
    except UnusableModel as error:
        plainer = isinstance(error.__cause__, Unjudgeable)
        return describe_crash(UnusableModel(str(error.__cause__)) if plainer else error)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(try_model(Task.model_validate_json(sys.argv[1]), Path(sys.argv[2])).model_dump_json())
