"""Importing a submission and calling its `inner_steps`, once to warm up and once for real."""

import gc
import inspect
import itertools
import re
import sys
import tempfile
import types
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from stepjudge.benchmark.model import build_model
from stepjudge.protocol.messages import (
    WARMUP_STEPS,
    InstallHooks,
    Load,
    Offer,
    Reduce,
    Trace,
    WarmUp,
    Write,
)
from stepjudge.ranks.buffers import Copier, read_integers
from stepjudge.ranks.crash import unusable_model
from stepjudge.ranks.explain.tracer import tracing
from stepjudge.ranks.handover import Handover
from stepjudge.ranks.journal.recorder import recording
from stepjudge.ranks.journal.stack_sampler import sampling_stacks
from stepjudge.ranks.journal.writing import Journal
from stepjudge.ranks.lasting_world import keep_world_up
from stepjudge.ranks.pristine import Pristine
from stepjudge.ranks.rehearsal.stand_ins import Rehearsal
from stepjudge.ranks.self_test import self_test
from stepjudge.ranks.torch_internals import flat_parameter, local_storage
from stepjudge.ranks.world import Setup, peak_memory, synchronize


class Runner:
    _journal: Journal
    _copier: Copier
    _result: Handover | None = None
    _pristine: Pristine | None = None
    _rehearsal: Rehearsal | None = None

    def __init__(self, setup: Setup, device: torch.device) -> None:
        self.setup = setup
        self.device = device
        self.file: Path | None = None
        self._module = types.ModuleType("submission")
        self._models: list[torch.nn.Module] = []
        self._rank = torch.distributed.get_rank()
        self._hooks = ExitStack()
        self._tracing = ExitStack()

    def load(self, command: Load) -> None:
        if self._models:
            self._result = None
            # Files cache on id(model), so the old one stays in the list, as an empty shell.
            _release(self._models[-1])
            gc.collect()
            if self.device.type == "cuda":
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats(self.device)
        task, folder = self.setup.task, self.setup.model_folder
        arguments = task, folder, self.device, command.seed, self.setup.layout.scales
        build = partial(build_model, *arguments, decoy=command.decoy)
        model = self._pristine.run(build) if self._pristine else build()
        self._models.append(model)
        if command.decoy:
            # A config that builds but can't run must fail now, before a file could be blamed.
            row = torch.zeros(1, task.sequence_length - 1, dtype=torch.long, device=self.device)
            with unusable_model(), torch.no_grad():
                model(input_ids=row)
        synchronize(self.device)

    def install_hooks(self, command: InstallHooks, journal: int) -> None:
        profile = command.mode == "profile"
        self._copier = Copier(self.device, getattr(torch, self.setup.task.dtype))
        self_test(self.setup, self.device, self._copier, profile)
        self._journal = Journal(journal, "", self.device, profile)
        self._hooks.enter_context(recording(self._journal))
        self._hooks.enter_context(sampling_stacks(self._journal))
        if command.mode == "rehearse":
            self.device = torch.device("cpu", self._rank)
            self._rehearsal = Rehearsal(self._journal, self.device)

    def trace(self, command: Trace, buffer: int) -> None:
        """The trusted trainer has no model yet, and builds one for each run."""
        self._tracing.close()
        model = self._models[-1] if self._models else None
        self._tracing.enter_context(tracing(buffer, self.setup.layout, command, model))

    def warm_up(self, command: WarmUp, batches: int) -> Offer:
        keep_world_up()
        self._pristine = Pristine(self.device)
        self._import(command.name, command.text)
        return self._call(batches, WARMUP_STEPS)

    def go(self, batches: int) -> Offer:
        offer = self._call(batches, self.setup.task.steps)
        self._journal["peak_memory"] = peak_memory(self.device)
        return offer

    def reduce(self, command: Reduce) -> Offer:
        assert self._result
        self._result.reduce(command.names)
        synchronize(self.device)
        return self._result.offer()

    def write(self, command: Write, buffer: int) -> None:
        assert self._result
        self._copier.write(self._result.held, command.offsets, buffer)

    def _import(self, name: str, text: str) -> None:
        # A real file, since Triton and torch.compile read the source of what they compile.
        self.file = Path(tempfile.mkdtemp()) / re.sub(r"[^\w.-]|^\.", "_", name[-50:])
        self.file.write_text(text, encoding="utf-8")
        self._journal.file = self._module.__file__ = str(self.file)
        sys.modules[self._module.__name__] = self._module
        if self._rehearsal:
            code = self._rehearsal.prepare(self._module, text)
        else:
            code = compile(text, str(self.file), "exec", dont_inherit=True)
        exec(code, vars(self._module))

    def _call(self, batches: int, steps: int) -> Offer:
        task = self.setup.task
        rows = read_integers(batches).view(steps, task.batch_size, task.sequence_length)
        inner_steps = self._module.inner_steps
        self._journal.enter()
        result = inner_steps(
            model=self._models[-1],
            data_iterator=(batch.clone() for batch in itertools.cycle(rows)),
            optimizer=None,
            num_steps=steps,
            device=self.device,
            **({"num_gpus": task.ranks} if _takes_num_gpus(inner_steps) else {}),
        )
        synchronize(self.device)  # The file may have left work on streams of its own.
        self._result = Handover(result, self.setup, self._rank)
        offer = self._result.offer()
        synchronize(self.device)
        self._journal.leave()
        return offer


def _takes_num_gpus(function: Any) -> bool:
    try:
        inspect.signature(function).bind_partial(num_gpus=1)
    except TypeError:
        return False
    return True


def _release(model: torch.nn.Module) -> None:
    """Free a model's weights, even where the submission still refers to its layers."""
    flat = map(flat_parameter, model.modules())
    for parameter in filter(torch.is_tensor, [*model.parameters(), *flat]):
        parameter.grad = None
        if type(parameter) is torch.nn.Parameter:
            # Its storage is left whole: it may be a buffer that the file keeps for the next call.
            parameter.data = parameter.new_empty(0)
        else:
            with suppress(RuntimeError):  # Not every subclass has a storage that can be resized.
                local_storage(parameter).resize_(0)
    vars(model).clear()
    torch.nn.Module.__init__(model)
