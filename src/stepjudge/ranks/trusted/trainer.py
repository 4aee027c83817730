"""The trusted trainer: FSDP2 over all ranks. It never shares a sandbox with a submission."""

import gc
import mmap
import os
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from stepjudge.benchmark.model import build_model
from stepjudge.protocol.messages import Recipe, Task, Ties, Train
from stepjudge.protocol.trajectory import Floats, Trajectory
from stepjudge.ranks.buffers import read_integers
from stepjudge.ranks.trusted import routing, shards, variations
from stepjudge.ranks.trusted.gradients import GradientRecorder
from stepjudge.ranks.trusted.optimizers import rule_for
from stepjudge.ranks.world import Setup

_LOSS_CHUNK_ELEMENTS = 1 << 26


def train(
    setup: Setup,
    device: torch.device,
    command: Train,
    batches: int,
    indices: int,
    output: int,
    *whole: int,
) -> None:
    """Train by the command's recipe. Each rank writes its own part of the trajectory."""
    task, recipe = setup.task, command.recipe
    data = read_batches(task, batches)
    *weight_sample, logits_sample = read_integers(indices).to(device).split(list(command.counts))
    shapes = Trajectory.shapes(task.steps, command.counts, len(data), task.batch_size)
    trajectory = Trajectory.view(mmap.mmap(output, 0), shapes)

    model = sharded_model(setup, device, recipe, command.seed)
    parameters = [model.get_parameter(weight.name) for weight in setup.layout.weights]
    sampled = list(_sampled_shards(parameters, weight_sample))
    optimizer = rule_for(parameters, task, recipe).optimizer
    gradients = GradientRecorder(model, setup, weight_sample, trajectory)
    last_row = data[0, -1, -1:, :-1].to(device)
    # In float32, one seed has too few flips by chance to show what another seed's can do.
    ties = recipe.ties if task.dtype == "float32" else "rounded"

    _record(sampled, trajectory.weights[0])
    for step in range(task.steps):
        if step == task.steps - 1:
            _record_logits(model, last_row, logits_sample, trajectory.logits[0])
        fault = recipe.fault if recipe.fault_step in (None, step) else None
        rows = data[:, step].flatten(0, 1).to(device)
        share = variations.token_shares(rows, fault)
        accumulate(model, rows, share, micro_batch_rows(task, recipe), trajectory.losses, ties)
        gradients.record(step)
        variations.spoil_gradients(model, fault)
        optimizer.step()
        optimizer.zero_grad()
        _record(sampled, trajectory.weights[step + 1])
    with routing.closest_calls_flipped(model, recipe.ties):
        _record_logits(model, last_row, logits_sample, trajectory.logits[1])
    weights = [parameter.detach().to_local() for parameter in parameters]
    moments = [optimizer.state[parameter].get("exp_avg_sq") for parameter in parameters]
    for file, tensors in zip(whole, (weights, moments), strict=False):
        for tensor, target in zip(tensors, shards.mapped(setup, file, writable=True), strict=True):
            if tensor is not None:
                target.copy_(tensor)


def read_batches(task: Task, file: int) -> torch.Tensor:
    return read_integers(file).view(-1, task.steps, task.batch_size, task.sequence_length)


def sharded_model(setup: Setup, device: torch.device, recipe: Recipe, seed: int) -> Any:
    gc.collect()  # An earlier run's model is held by reference cycles.
    task, scales = setup.task, setup.layout.scales
    if device.type == "cuda":
        _be_deterministic()
    model = build_model(
        task, setup.model_folder, device, seed, scales, eager_attention=recipe.eager_attention
    )
    variations.split_matmuls(model, recipe.split_matmuls)
    routing.break_ties(model, recipe.ties)
    options: dict[str, Any] = {
        "mesh": init_device_mesh(device.type, (task.ranks,)),
        "mp_policy": MixedPrecisionPolicy(reduce_dtype=torch.float32),
    }
    for layer in variations.separable_layers(model):
        # Gathering a layer again for its backward pass is only worth it where memory is short.
        fully_shard(layer, reshard_after_forward=task.gradient_checkpointing, **options)
    return fully_shard(model, reshard_after_forward=False, **options)


def _be_deterministic() -> None:
    """Attention's backward pass would add atomically, and no replay would retrace the reference."""
    torch.use_deterministic_algorithms(True)  # With warn_only, attention would only warn.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    os.environ["FLASH_ATTENTION_DETERMINISTIC"] = "1"


def micro_batch_rows(task: Task, recipe: Recipe) -> int:
    return recipe.micro_batch_rows or max(1, task.micro_batch_tokens // task.sequence_length)


def accumulate(
    model: Any,
    rows: torch.Tensor,
    share: torch.Tensor,
    micro_batch: int,
    losses: Floats,
    ties: Ties = "rounded",
) -> None:
    """Leave the gradient of the loss, in which each token counts by its `share`.

    `ties` is for the closest calls in replica 0's last row.
    """
    ranks = dist.get_world_size()
    per_rank = shards.share(len(rows))
    # Every rank must take part in every pass, so one with too few rows repeats some at no weight.
    own = torch.arange(per_rank, device=rows.device) + dist.get_rank() * per_rank
    for numbers in own.split(micro_batch):
        real = numbers < len(rows)
        batch = rows[numbers % len(rows)]
        weights = share[numbers % len(rows)] * real[:, None] * ranks  # FSDP divides by ranks.
        has_last = ties != "rounded" and losses.shape[1] - 1 in numbers
        with routing.closest_calls_flipped(model, ties) if has_last else nullcontext():
            logits = model(input_ids=batch[:, :-1]).logits
            token_losses, gradient = _cross_entropy(logits.detach(), batch[:, 1:], weights)
            logits.backward(gradient)
        del logits, gradient
        losses.reshape(-1)[numbers[real].tolist()] = token_losses.mean(1)[real].cpu().numpy()


def _cross_entropy(
    logits: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each token's loss and the weighted gradient, with only one chunk in fp32 at a time."""
    gradient = torch.empty_like(logits, memory_format=torch.contiguous_format)
    size = max(1, _LOSS_CHUNK_ELEMENTS // logits.shape[-1])
    parts = (tensor.flatten(0, 1).split(size) for tensor in (logits, labels, weights, gradient))
    losses = []
    for chunk, label, weight, target in zip(*parts, strict=True):
        wide = chunk.float().requires_grad_()
        loss = torch.nn.functional.cross_entropy(wide, label, reduction="none")
        target.copy_(torch.autograd.grad(loss, wide, weight)[0])
        losses.append(loss.detach())
    return torch.cat(losses).view(labels.shape), gradient


def _sampled_shards(
    parameters: list[Any], sample: list[torch.Tensor]
) -> Iterator[tuple[Any, torch.Tensor, int]]:
    """For each parameter: the sampled indices within this rank's shard, and their first column."""
    column = 0
    for parameter, indices in zip(parameters, sample, strict=True):
        first = shards.own_rows(len(parameter)).start * (parameter.numel() // len(parameter))
        own = (indices >= first) & (indices < first + parameter.to_local().numel())
        yield parameter, indices[own] - first, column + int((indices < first).sum())
        column += len(indices)


@torch.no_grad()
def _record(sampled: list[tuple[Any, torch.Tensor, int]], row: Floats) -> None:
    for parameter, indices, column in sampled:
        values = parameter.to_local().take(indices)
        row[column : column + len(indices)] = values.float().cpu().numpy()


@torch.no_grad()
def _record_logits(model: Any, inputs: torch.Tensor, sample: torch.Tensor, row: Floats) -> None:
    logits = model(input_ids=inputs).logits
    for module in (*variations.separable_layers(model), model):
        module.reshard()  # No backward pass follows that would do it.
    if dist.get_rank() == 0:
        row[:] = logits.take(sample).float().cpu().numpy()
