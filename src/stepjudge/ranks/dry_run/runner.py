"""Calling files' `inner_steps` on fake tensors, and telling the judge what each call used."""

import gc
import sys

import torch

from stepjudge.protocol.messages import ITEM_SIZE, DryRun, Fake, Load, Usage
from stepjudge.ranks import torch_internals as internals
from stepjudge.ranks.dry_run.collectives import skip_floats
from stepjudge.ranks.dry_run.fake_tensors import FakeTensors
from stepjudge.ranks.dry_run.memory import LiveBytes
from stepjudge.ranks.journal.recorder import recording
from stepjudge.ranks.journal.writing import Journal
from stepjudge.ranks.rehearsal.stand_ins import Rehearsal, turn_compiler_off
from stepjudge.ranks.runner import Runner
from stepjudge.ranks.world import Setup


class DryRunner(Runner):
    def __init__(self, setup: Setup, device: torch.device, command: Fake, journal: int) -> None:
        super().__init__(setup, device)
        torch.set_num_threads(1)
        self._text: str | None = None
        self._memory = LiveBytes(lambda: self._journal.line(sys._getframe()))
        self._fakes = FakeTensors(self._memory, command.gpu)
        self._journal = Journal(journal, "", device, profile=True, clock=self._fakes.now)
        skip_floats(self._hooks.enter_context(internals.scoped_library("c10d")))
        self._hooks.enter_context(recording(self._journal))
        if command.gpu:
            self.device = torch.device("cpu", self._rank)
            self._rehearsal = Rehearsal(self._journal, self.device)
        else:
            turn_compiler_off(self._journal)

    def run(self, command: DryRun, batches: int) -> Usage:
        fakes, memory = self._fakes, self._memory
        with fakes:
            if command.text != self._text:
                self._text, self._journal["stand_ins"] = command.text, 0
                self._import(command.name, command.text)
            self.load(Load(seed=0))
            gc.collect()
            memory.reset_peak()
            fakes.flops = fakes.traffic = 0
            offer = self._call(batches, command.steps)
        return Usage(
            flops=fakes.flops,
            traffic=fakes.traffic,
            peak_bytes=memory.peak,
            peak_line=memory.peak_line,
            result_bytes=sum(piece.size for piece in offer.state)
            * ITEM_SIZE[self.setup.task.dtype],
        )
