"""One rank: it carries out the judge's commands until the judge hangs up."""

import gc
import os
import socket
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

import torch
import torch.distributed as dist

from stepjudge.benchmark.model import measure_scales
from stepjudge.protocol import channel, messages
from stepjudge.ranks import compiled_kernels, world
from stepjudge.ranks.crash import describe_crash, unusable_model
from stepjudge.ranks.dry_run.runner import DryRunner
from stepjudge.ranks.runner import Runner
from stepjudge.ranks.trusted import replay, trainer


def serve(setup: world.Setup, rank: int, judge: socket.socket) -> NoReturn:
    runner = None
    try:
        device = world.join_world(setup, rank)
        setup = _with_scales(setup, device)
        runner = Runner(setup, device)
        hardware = world.hardware(device)
        reply: messages.Reply = messages.Hello(
            layout=setup.layout, hardware=hardware, software=setup.software
        )
        while True:
            channel.send(judge, reply)
            command, files = channel.receive_command(judge)
            if isinstance(command, messages.Fake):
                runner = DryRunner(setup, device, command, *files)
            reply = _obey(command, files, runner)
            for file in files:
                os.close(file)
    except BaseException as error:
        with suppress(BaseException):
            channel.send(judge, describe_crash(error, runner.file if runner else None))
            # Stay alive: an exit would break the other ranks' collectives and bury this error.
            while judge.recv(4096):
                pass
    finally:
        os._exit(1)


def _with_scales(setup: world.Setup, device: torch.device) -> world.Setup:
    """Rank 0 finds them on its device, at the first start. The judge keeps them with the trial."""
    if not setup.task.conditioned or setup.layout.scales.enlarged:
        return setup
    found: list[messages.Scales | None] = [None]
    if dist.get_rank() == 0:
        with unusable_model():
            found = [measure_scales(setup.task, setup.model_folder, device)]
        gc.collect()
        torch.cuda.empty_cache()
    dist.broadcast_object_list(found, 0, device=device)
    return replace(setup, layout=setup.layout.model_copy(update={"scales": found[0]}))


def _obey(command: messages.Command, files: list[int], runner: Runner) -> messages.Reply:
    match command:
        case messages.MeasurePeak():
            peak, share = world.measure_cpu_peak(runner.setup.task)
            return messages.Rate(per_second=peak, share_of_cores=share)
        case messages.MeasureLink():
            return messages.Rate(per_second=world.measure_link(runner.device, command))
        case messages.MeasureLatency():
            return messages.Rate(per_second=world.measure_all_reduces())
        case messages.WarmUp():
            return runner.warm_up(command, *files)
        case messages.Go():
            return runner.go(*files)
        case messages.Reduce():
            return runner.reduce(command)
        case messages.DryRun():
            assert isinstance(runner, DryRunner)
            return runner.run(command, *files)
        case messages.InstallHooks():
            runner.install_hooks(command, *files)
        case messages.UnpackCompiled():
            compiled_kernels.unpack(*files)
        case messages.PackCompiled():
            compiled_kernels.pack(*files)
        case messages.Load():
            runner.load(command)
        case messages.Write():
            runner.write(command, *files)
        case messages.Trace():
            runner.trace(command, *files)
        case messages.Train():
            trainer.train(runner.setup, runner.device, command, *files)
        case messages.Replay():
            replay.replay(runner.setup, runner.device, command, *files)
    return messages.Done()
