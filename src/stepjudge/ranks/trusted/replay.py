"""An audit's replay: the reference's steps again, with other runs' final weights in hand."""

import mmap
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.optim import AdamW
from transformers.pytorch_utils import Conv1D

from stepjudge.protocol.messages import Layout, Recipe, Replay
from stepjudge.protocol.tally import Tally
from stepjudge.ranks.trusted import shards, trainer, variations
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
    optimizer = trainer.adamw(parameters, task, recipe)
    probes, witnesses = TokenProbes(model, len(runs)), {}
    for index, module in _linear_layers(model, layout):
        expected = reference[index].to(device).float()
        residuals = [run[index].to(device) - expected for run in runs]
        probes.attach(
            index, module, _scale(optimizer, task.steps, moments[index].to(device)), residuals
        )
        if task.dtype == "bfloat16":
            witnesses[index] = Witnesses(parameters[index], optimizer, task.steps)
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
        tally.responses[step, own] = (
            sums[-1] * _lasting_effect(optimizer, task.steps, step) / task.ranks
        )
        for witness in witnesses.values():
            witness.note(step)
        optimizer.step()
        optimizer.zero_grad()

    counts = torch.zeros(len(runs) + 1, *tally.witnesses.shape, device=device)
    for index in probes.seen & witnesses.keys():
        counts[..., index] = witnesses[index].count([run[index] for run in runs])
    dist.all_reduce(counts)
    if dist.get_rank() == 0:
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


def _scale(optimizer: AdamW, steps: int, moments: torch.Tensor) -> torch.Tensor:
    """1 / (√v̂ + ε). The last step's v̂ serves for all, since every step's can't be kept."""
    correction = 1 - optimizer.defaults["betas"][1] ** steps
    root: torch.Tensor = (moments.float() / correction).sqrt_()
    # Where v̂ is near 0 by chance, the response is far from linear, and would drown a token's rest.
    root.clamp_(min=root.mean(1, keepdim=True) / 2)
    return root.add_(optimizer.defaults["eps"]).reciprocal_()


def _lasting_effect(optimizer: AdamW, steps: int, step: int) -> float:
    """How far a scaled gradient moves a weight in its own step and, by momentum, in later ones."""
    lr, beta1 = optimizer.defaults["lr"], optimizer.defaults["betas"][0]
    later = range(step, steps)
    return float(
        sum(lr * (1 - beta1) * beta1 ** (u - step) / (1 - beta1 ** (u + 1)) for u in later)
    )
