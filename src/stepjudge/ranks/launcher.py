"""Import torch once, fork the ranks, and tell the judge when one of them ends."""

import gc
import hashlib
import importlib
import inspect
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import torch
import transformers

from stepjudge.benchmark import model as benchmark_model
from stepjudge.benchmark.model import default_attention, describe_model
from stepjudge.protocol import channel
from stepjudge.protocol.messages import WIDE_MATMULS, Exited, Task
from stepjudge.ranks import bfloat16
from stepjudge.ranks.crash import UnusableModel, describe_crash, unusable_model
from stepjudge.ranks.rank import serve
from stepjudge.ranks.trusted import trainer, variations
from stepjudge.ranks.world import Setup

# Nearly every submission wants some of these, and each rank would import its own copy.
_PRELOAD = ("torch.distributed.fsdp", "torch.distributed.tensor.parallel")


def launch() -> NoReturn:
    judge = socket.socket(socket.AF_UNIX)
    # By way of a descriptor, since a socket's path may have no more than 107 bytes.
    folder = os.open(os.environ["STEPJUDGE_MOUNT_CONTROL"], os.O_PATH)
    judge.connect(f"/proc/self/fd/{folder}/{channel.SOCKET_NAME}")
    os.close(folder)
    task, sockets = channel.receive_command(judge)
    assert isinstance(task, Task)

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for module in _PRELOAD:
        importlib.import_module(module)
    model = Path(os.environ["STEPJUDGE_MOUNT_MODEL"])
    try:
        with unusable_model():
            layout = describe_model(task, model)
    except UnusableModel as error:
        channel.send(judge, describe_crash(error))
        _watch(judge, {})

    aten = torch.library.Library("aten", "IMPL")  # This frame never ends, in any rank.
    if task.wide_matmuls:
        bfloat16.widen_matmuls(aten)
    rendezvous = socket.create_server(("127.0.0.1", 0))
    setup = Setup(task, layout, model, _software(task), rendezvous)
    gc.freeze()
    gc.enable()
    ranks = {}
    for rank, own in enumerate(sockets):
        if (pid := os.fork()) == 0:
            judge.close()
            for other in sockets[rank + 1 :]:
                os.close(other)
            serve(setup, rank, socket.socket(fileno=own))
        ranks[pid] = rank
        os.close(own)
    rendezvous.close()
    _watch(judge, ranks)


def _software(task: Task) -> str:
    """Whatever a cached reference depends on, this package's own code included."""
    code = hashlib.sha256()
    for module in (benchmark_model, bfloat16, trainer, variations):
        code.update(inspect.getsource(module).encode())
    return (
        f"python {sys.version_info.major}.{sys.version_info.minor}, torch {torch.__version__}, "
        f"transformers {transformers.__version__}, {default_attention(task) or 'default'} "
        f"attention, trainer {code.hexdigest()[:12]}"
    ) + f", {WIDE_MATMULS}" * task.wide_matmuls


def _watch(judge: socket.socket, ranks: dict[int, int]) -> NoReturn:
    with suppress(OSError):
        while not select.select([judge], [], [], 0.1)[0]:
            for pid in list(ranks):
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    code = os.waitstatus_to_exitcode(status)
                    channel.send(judge, Exited(rank=ranks.pop(pid), status=code))
    # The judge is gone, perhaps killed. Nothing may outlive it.
    os.killpg(0, signal.SIGKILL)
    os._exit(1)
