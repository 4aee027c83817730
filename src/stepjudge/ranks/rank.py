"""One rank: it carries out the judge's commands until the judge hangs up."""

import os
import socket
from contextlib import suppress
from typing import NoReturn

from stepjudge.protocol import channel, messages
from stepjudge.ranks import compiled_kernels, world
from stepjudge.ranks.crash import describe_crash
from stepjudge.ranks.dry_run.runner import DryRunner
from stepjudge.ranks.runner import Runner
from stepjudge.ranks.trusted import replay, trainer


def serve(setup: world.Setup, rank: int, judge: socket.socket) -> NoReturn:
    runner = None
    try:
        device = world.join_world(setup, rank)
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
