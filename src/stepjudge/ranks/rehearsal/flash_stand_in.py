"""flash_attn's cross entropy in plain torch, for a rehearsal."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F


def load(name: str, members: Sequence[str] | None) -> Any:
    """What an import statement would get. The rest of the package needs a GPU."""
    losses = SimpleNamespace(cross_entropy=SimpleNamespace(CrossEntropyLoss=CrossEntropyLoss))
    kernel = SimpleNamespace(cross_entropy=SimpleNamespace(cross_entropy_loss=cross_entropy_loss))
    package = module = SimpleNamespace(losses=losses, ops=SimpleNamespace(triton=kernel))
    try:
        for part in name.split(".")[1:]:
            module = getattr(module, part)
        for member in members or ():
            getattr(module, member)
    except AttributeError as error:
        raise ImportError(f"{name} has no stand-in for {error.name}", name=name) from None
    return module if members else package


def cross_entropy_loss(
    logits: torch.Tensor,
    labels: torch.Tensor,
    precomputed_lse: torch.Tensor | None = None,
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    lse_square_scale: float = 0.0,
    ignore_index: int = -100,
    inplace_backward: bool = False,
    process_group: Any = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each token's loss, and the part of it that is the z-loss."""
    logits = logits.float() * logit_scale
    if process_group is not None:
        logits = _whole_vocabulary(logits, process_group)
    losses = F.cross_entropy(
        logits, labels, reduction="none", ignore_index=ignore_index, label_smoothing=label_smoothing
    )
    z_losses = lse_square_scale * logits.logsumexp(-1).square() * (labels != ignore_index)
    return losses + z_losses, z_losses.detach()


def _whole_vocabulary(shard: torch.Tensor, group: Any) -> torch.Tensor:
    shards = [torch.empty_like(shard) for _ in range(dist.get_world_size(group))]
    dist.all_gather(shards, shard.detach().contiguous(), group)
    shards[dist.get_rank(group)] = shard
    return torch.cat(shards, -1)


class CrossEntropyLoss(torch.nn.Module):
    def __init__(
        self,
        ignore_index: int = -100,
        reduction: str = "mean",
        *,
        return_z_loss: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self.ignore_index, self.reduction = ignore_index, reduction
        self.return_z_loss, self.options = return_z_loss, options

    def forward(self, input: torch.Tensor, target: torch.Tensor) -> Any:
        both = cross_entropy_loss(input, target, ignore_index=self.ignore_index, **self.options)
        if self.reduction != "none":
            count = (target != self.ignore_index).sum() if self.reduction == "mean" else 1
            both = both[0].sum() / count, both[1].sum() / count
        return both if self.return_z_loss else both[0]
