"""Recording a trusted run's gradients, from which the judge tells why a file was rejected."""

from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from stepjudge.protocol.trajectory import BANDS, Trajectory, itemised, probe
from stepjudge.ranks.trusted import shards
from stepjudge.ranks.world import Setup


class GradientRecorder:
    """It only reads. Rank r must train on the r-th share of a step's rows, in their order."""

    def __init__(
        self, model: nn.Module, setup: Setup, sample: list[Tensor], trajectory: Trajectory
    ) -> None:
        weights = setup.layout.weights
        self._task, self._trajectory = setup.task, trajectory
        self._parameters: list[Any] = [model.get_parameter(weight.name) for weight in weights]
        self._probes = [indices[torch.from_numpy(probe(len(indices)))] for indices in sample]
        shape = (setup.task.batch_size + BANDS, trajectory.parts.shape[1])
        self._parts = torch.zeros(shape, device=sample[0].device)
        self._rows_done = 0
        if (index := itemised(setup.layout)) is not None:
            module = model.get_submodule(weights[index].name.rpartition(".")[0])
            if isinstance(module, nn.Linear):
                self._outputs = self._probes[index] // module.in_features
                self._inputs = self._probes[index] % module.in_features
                module.register_forward_hook(self._watch)

    @torch.no_grad()
    def record(self, step: int) -> None:
        """Every rank must call it, after the step's backward passes."""
        found = [_own_part(*pair) for pair in zip(self._parameters, self._probes, strict=True)]
        values, squares = (torch.cat(column) for column in zip(*found, strict=True))
        parts = self._parts / dist.get_world_size()  # As FSDP divides the gradient.
        for tensor in (values, squares, parts):
            dist.all_reduce(tensor)
        if dist.get_rank() == 0:
            self._trajectory.gradients[step] = values.cpu().numpy()
            self._trajectory.norms[0, step] = squares.sum().sqrt().item()
            self._trajectory.parts.reshape(-1, *parts.shape)[step] = parts.cpu().numpy()
        self._parts.zero_()
        self._rows_done = 0

    def _watch(self, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        # An expert gets its tokens in no order of rows and positions.
        by_rows = output.shape[1:-1] == (self._task.sequence_length - 1,)
        if inputs and output.requires_grad and by_rows:
            output.register_hook(partial(self._take_apart, inputs[0].detach()[..., self._inputs]))

    def _take_apart(self, inputs: Tensor, gradient: Tensor) -> None:
        """A linear weight's gradient is a sum over tokens, of input times output gradient."""
        tokens = gradient[..., self._outputs].float() * inputs.float()
        rows, length, size = tokens.shape
        batch, all_rows = self._task.batch_size, self._trajectory.losses.size
        first = dist.get_rank() * shards.share(all_rows) + self._rows_done
        numbers = torch.arange(first, first + rows, device=tokens.device) % batch
        bands = torch.arange(length, device=tokens.device) * BANDS // length
        self._parts[:, :size].index_add_(0, numbers, tokens.sum(1))
        self._parts[:, :size].index_add_(0, batch + bands, tokens.sum(0))
        self._rows_done += rows


def _own_part(parameter: Any, indices: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient at `indices`, as zero outside this rank's shard, and the shard's square."""
    values = torch.zeros(len(indices), device=indices.device)
    if parameter.grad is None:
        return values, values.new_zeros(1)
    shard = parameter.grad.to_local()
    first_row = shards.own_rows(len(parameter)).start
    local = indices - first_row * (parameter.numel() // len(parameter))
    own = (local >= 0) & (local < shard.numel())
    values[own] = shard.take(local[own]).float()
    return values, torch.linalg.vector_norm(shard, dtype=torch.float32).square()[None]
