"""An audit's replay: the reference's steps again, with other runs' final weights in hand."""

import mmap
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from transformers.pytorch_utils import Conv1D

from stepjudge.protocol.messages import Layout, Recipe, Replay
from stepjudge.protocol.tally import Tally
from stepjudge.ranks.trusted import shards, trainer, variations
from stepjudge.ranks.trusted.optimizers import rule_for
from stepjudge.ranks.trusted.tokens import TokenProbes
from stepjudge.ranks.trusted.witnesses import Witnesses
from stepjudge.ranks.world import Setup


def replay(
    setup: Setup, device: torch.device, command: Replay, batches: int, output: int, *whole: int
) -> None:
    """Each rank writes the tally of its own rows."""
    task, layout, recipe = setup.task, setup.layout, Recipe()
    data = trainer.read_batches(task, batches)
    moments, reference, *runs = (shards.mapped(setup, file) for file in whole)
    tally = Tally.view(mmap.mmap(output, 0), Tally.shapes(task, layout, len(data), len(runs)))

    model = trainer.sharded_model(setup, device, recipe, command.seed)
    parameters = [model.get_parameter(weight.name) for weight in layout.weights]
    rule = rule_for(parameters, task, recipe)
    probes, witnesses = TokenProbes(model, len(runs)), {}
    for index, module in _linear_layers(model, layout):
        expected = reference[index].to(device).float()
        residuals = [run[index].to(device) - expected for run in runs]
        probes.attach(index, module, rule.scale(moments[index].to(device)), residuals)
        if task.dtype == "bfloat16":
            witnesses[index] = Witnesses(parameters[index], rule)
        del expected, residuals

    own = shards.own_rows(tally.responses.shape[1])
    losses = np.empty((len(data), task.batch_size), np.float32)
    for step in range(task.steps):
        rows = data[:, step].flatten(0, 1).to(device)
        share = variations.token_shares(rows, None)
        trainer.accumulate(model, rows, share, trainer.micro_batch_rows(task, recipe), losses)
        sums = probes.collect()[:, : len(rows[own])].cpu().numpy()
        tally.overlaps[:, step, own] = sums[:-1]
        # Each δ is as many times too large as there are ranks, since FSDP divides by that.
        tally.responses[step, own] = sums[-1] * rule.lasting_effect(step) / task.ranks
        for witness in witnesses.values():
            witness.note(step)
        rule.optimizer.step()
        rule.optimizer.zero_grad()

    counts = torch.zeros(len(runs) + 1, *tally.witnesses.shape, device=device)
    for index in probes.seen & witnesses.keys():
        counts[..., index] = witnesses[index].count([run[index] for run in runs])
    ends = zip(parameters, reference, strict=True)
    strayed = torch.stack([(own.to_local() != end.to(device)).any() for own, end in ends]).float()
    for total in (counts, strayed):
        dist.all_reduce(total)
    if dist.get_rank() == 0:
        tally.strayed[:] = strayed.cpu().numpy()
        tally.flipped[:], tally.witnesses[:] = counts[:-1].cpu().numpy(), counts[-1].cpu().numpy()
        for index, weight in enumerate(layout.weights):
            only_indexed = all(isinstance(_owner(model, n), nn.Embedding) for n in weight.names)
            tally.unseen[index] = not (
                index in probes.seen or only_indexed or len(weight.shape) < 2
            )


def _owner(model: nn.Module, name: str) -> nn.Module:
    return model.get_submodule(name.rpartition(".")[0])


def _linear_layers(model: nn.Module, layout: Layout) -> list[tuple[int, Any]]:
    """Without experts: ranks call different ones, and on tokens in no order."""
    return [
        (index, _owner(model, name))
        for index, weight in enumerate(layout.weights)
        for name in weight.names
        if name.endswith(".weight") and ".experts." not in name
        if isinstance(_owner(model, name), nn.Linear | Conv1D)
    ]
