"""The mean over all of a step's tokens, however ranks and micro-batches share them.

Each micro-batch's summed loss is divided by the step's whole count. So gradients only ever add up:
over micro-batches, and then over dp × cp.
"""

from collections.abc import Iterable, Iterator

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor

from stepjudge.parallel.cross_entropy import IGNORE_INDEX
from stepjudge.parallel.experts import is_expert
from stepjudge.parallel.gradients import local_gradient
from stepjudge.parallel.groups import ProcessGroups, all_reduce

_BUCKET_BYTES = 32 << 20


class TokenMean:
    """One step's normaliser. Every rank of dp × cp makes it, from all the labels that it holds."""

    def __init__(
        self, labels: Tensor, groups: ProcessGroups, *, ignore_index: int = IGNORE_INDEX
    ) -> None:
        if labels.dtype != torch.int64:
            raise ValueError(f"TokenMean takes int64 labels, not {labels.dtype}.")
        self._group = groups.dp_cp
        self.count = all_reduce((labels != ignore_index).sum(), self._group)
        """The tokens that count, over dp × cp: an int64 scalar on the labels' device."""
        self._divisor = self.count.clamp(min=1)
        self._sum = labels.new_zeros((), dtype=torch.float32)

    def __call__(self, losses: Tensor) -> Tensor:
        """A micro-batch's share of the mean, from its tokens' losses or from their sum."""
        share = losses.sum(dtype=torch.float32) / self._divisor
        self._sum += share.detach()
        return share

    def total(self) -> Tensor:
        """The mean: the shares so far, summed over dp × cp. All those ranks must call it."""
        return all_reduce(self._sum.clone(), self._group)


@torch.no_grad()
def reduce_gradients(parameters: Iterable[Tensor], groups: ProcessGroups) -> None:
    """Sum the gradients over dp × cp × ep. Call it once a step, after the last backward pass."""
    if groups.dp_cp.size() == 1:
        return
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    shared = [parameter for parameter in trained if not is_expert(parameter)]
    _require_copies(shared, groups)
    unreached = [parameter for parameter in shared if parameter.grad is None]
    _sum(shared, groups.dp_cp)
    if groups.dp.size() > 1:  # An expert has seen all of its replica's tokens already.
        _sum(filter(is_expert, trained), groups.dp)
    for parameter in unreached:
        # No rank has used it, as with a vision tower. Given zeros, an optimizer would decay it.
        if not local_gradient(parameter).any():
            parameter.grad = None


def _sum(parameters: Iterable[Tensor], group: dist.ProcessGroup) -> None:
    for bucket in _buckets(map(local_gradient, parameters)):
        if len(bucket) == 1 and bucket[0].is_contiguous():
            all_reduce(bucket[0], group)
            continue
        flat = all_reduce(torch.cat([gradient.flatten() for gradient in bucket]), group)
        for gradient, summed in zip(bucket, flat.split([g.numel() for g in bucket]), strict=True):
            gradient.copy_(summed.view_as(gradient))


def _require_copies(parameters: Iterable[Tensor], groups: ProcessGroups) -> None:
    """Adding up different shards of a weight would give no error, only a wrong gradient."""
    replicas = set(dist.get_process_group_ranks(groups.dp_cp))
    layouts = {(p.device_mesh, p.placements) for p in parameters if isinstance(p, DTensor)}
    for mesh, placements in layouts:
        for axis, placement in enumerate(placements):
            sharing = replicas.intersection(dist.get_process_group_ranks(mesh.get_group(axis)))
            if len(sharing) > 1 and not placement.is_replicate():
                raise ValueError(
                    "These weights are sharded over dp or cp. FSDP reduces its own gradients, "
                    "so it goes with neither reduce_gradients nor Pipeline."
                )


def _buckets(gradients: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    """Small gradients share a message. A large one goes alone, so it needn't be copied."""
    bucket: list[Tensor] = []
    size = 0
    for gradient in gradients:
        if bucket and (size + gradient.nbytes > _BUCKET_BYTES or gradient.dtype != bucket[0].dtype):
            yield bucket
            bucket, size = [], 0
        bucket.append(gradient)
        size += gradient.nbytes
    if bucket:
        yield bucket
