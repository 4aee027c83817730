"""Fork a sandbox's ranks, and tell the judge when one of them ends."""

import gc
import hashlib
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

from stepjudge.benchmark import conditioning, hollow, probe, work
from stepjudge.benchmark import model as benchmark_model
from stepjudge.benchmark.model import default_attention, describe_shapes
from stepjudge.protocol import channel
from stepjudge.protocol.messages import WIDE_MATMULS, Crash, Exited, Launch, Layout, Task
from stepjudge.ranks import bfloat16
from stepjudge.ranks.crash import UnusableModel, describe_crash, unusable_model
from stepjudge.ranks.rank import serve
from stepjudge.ranks.trial import try_model
from stepjudge.ranks.trusted import gradients, optimizers, routing, shards, trainer, variations
from stepjudge.ranks.world import Setup


def launch() -> NoReturn:
    judge = socket.socket(socket.AF_UNIX)
    # By way of a descriptor, since a socket's path may have no more than 107 bytes.
    folder = os.open(os.environ["STEPJUDGE_MOUNT_CONTROL"], os.O_PATH)
    judge.connect(f"/proc/self/fd/{folder}/{channel.SOCKET_NAME}")
    os.close(folder)
    command, sockets = channel.receive_command(judge)
    assert isinstance(command, Launch)
    task, address, listener = command.task, command.rendezvous, None
    if 0 in command.ranks:  # At once, before another sandbox's rank can find the port closed.
        listener = socket.create_server(address)
        address = listener.getsockname()

    model = Path(os.environ["STEPJUDGE_MOUNT_MODEL"])
    software = _software(task)
    layout = _layout(command, model, software)
    if isinstance(layout, Crash):
        channel.send(judge, layout)
        _watch(judge, {})

    aten = torch.library.Library("aten", "IMPL")  # This frame never ends, in any rank.
    if task.wide_matmuls:
        bfloat16.widen_matmuls(aten)
    setup = Setup(task, layout, model, software, command.ranks, address, listener)
    gc.freeze()
    gc.enable()
    ranks = {}
    for index, (rank, own) in enumerate(zip(command.ranks, sockets, strict=True)):
        if (pid := os.fork()) == 0:
            judge.close()
            for other in sockets[index + 1 :]:
                os.close(other)
            serve(setup, rank, socket.socket(fileno=own))
        ranks[pid] = rank
        os.close(own)
    if listener:
        listener.close()
    _watch(judge, ranks)


def _layout(command: Launch, model: Path, software: str) -> Layout | Crash:
    try:
        with unusable_model():
            shapes = describe_shapes(command.task, model)  # Every fork shares what it imports.
    except UnusableModel as error:
        return describe_crash(error)
    if command.trial and command.trial.software == software:
        return command.trial.layout
    # The judge reads only rank 0's layout.
    return try_model(command.task, model) if 0 in command.ranks else shapes


def _software(task: Task) -> str:
    """Whatever a cached reference or trial depends on, this package's own code included."""
    code = hashlib.sha256()
    trial = (benchmark_model, conditioning, hollow, probe, work)
    trusted = (gradients, optimizers, routing, shards, trainer, variations)
    for module in (*trial, bfloat16, *trusted):
        code.update(inspect.getsource(module).encode())
    return (
        f"python {sys.version_info.major}.{sys.version_info.minor}, torch {torch.__version__}, "
        f"transformers {transformers.__version__}, {default_attention(task) or 'default'} "
        f"attention, trainer {code.hexdigest()[:12]}"
    ) + f", {WIDE_MATMULS}" * task.wide_matmuls


def _watch(judge: socket.socket, ranks: dict[int, int]) -> NoReturn:
    with suppress(OSError):
        while not select.select([judge], [], [], 0.1)[0]:
            # Not only ranks: as a node's process 1, it inherits their orphans.
            while ranks and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in ranks:
                    code = os.waitstatus_to_exitcode(ended[1])
                    channel.send(judge, Exited(rank=ranks.pop(ended[0]), status=code))
    # The judge is gone, perhaps killed. Nothing may outlive it.
    os.killpg(0, signal.SIGKILL)
    os._exit(1)
