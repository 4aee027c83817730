"""Cross entropy over a vocabulary that is split between ranks. No logits cross the link."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.distributed import ProcessGroup, ReduceOp
from torch.distributed.tensor import DTensor, Shard

from stepjudge.parallel import head
from stepjudge.parallel.compiled import compiled
from stepjudge.parallel.groups import all_reduce, require_count, require_group
from stepjudge.parallel.torch_internals import assert_on_device

IGNORE_INDEX = -100


def vocab_parallel_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    group: ProcessGroup,
    *,
    ignore_index: int = IGNORE_INDEX,
    compile: bool = False,
) -> Tensor:
    """Each token's loss, in fp32: the same on every rank of `group`, and 0 where it is ignored.

    `logits` is this rank's `[..., shard]`. The shards are in rank order, and may differ in width.
    `labels` is `[...]`, and indexes the whole vocabulary. With `compile`, fused kernels read the
    logits where they are, and make no fp32 copy.
    """
    require_group(group, "groups.tp")
    logits = _shard(logits, "logits", logits.dim() - 1)
    _check_labels(labels, logits, "logits")
    losses: Tensor = _CrossEntropy.apply(logits, labels, group, ignore_index, compile)
    return losses


def chunked_head_loss(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
    group: ProcessGroup,
    *,
    ignore_index: int = IGNORE_INDEX,
    chunk_tokens: int = 1024,
) -> Tensor:
    """The summed cross entropy of `hidden @ weight.T`, with one chunk's logits alive at a time.

    `hidden` is `[..., width]`, the same on every rank of `group`. `weight` is this rank's
    `[shard, width]` of the head. The gradients are found along with the loss, so that no logits
    are computed twice.
    """
    require_group(group, "groups.tp")
    require_count("chunk_tokens", chunk_tokens)
    weight = _shard(weight, "weight", 0)
    _check_labels(labels, hidden, "hidden")
    if not torch.is_grad_enabled():  # A Function's forward can't tell.
        hidden, weight = hidden.detach(), weight.detach()
    rows = hidden.reshape(-1, hidden.size(-1))
    loss: Tensor = _Head.apply(rows, weight, labels.flatten(), group, ignore_index, chunk_tokens)
    return loss


def _shard(tensor: Tensor, name: str, dim: int) -> Tensor:
    if isinstance(tensor, DTensor):
        if tensor.placements not in ((Shard(dim),), (Shard(dim - tensor.dim()),)):
            raise ValueError(f"{name} must be sharded by vocabulary, not as {tensor.placements}.")
        tensor = tensor.to_local()
    if tensor.size(dim) == 0:
        raise ValueError(f"This rank's shard of {name} has none of the vocabulary.")
    return tensor


def _check_labels(labels: Tensor, tensor: Tensor, name: str) -> None:
    if labels.dtype != torch.int64 or labels.shape != tensor.shape[:-1]:
        raise ValueError(
            f"labels must be int64 {list(tensor.shape[:-1])} to match {name}, "
            f"not {labels.dtype} {list(labels.shape)}."
        )


class _Softmax(NamedTuple):
    """What the gradient needs. All but `values` are `[..., 1]`."""

    values: Tensor
    """exp(logits − top), the one fp32 buffer. Compiled kernels keep the logits instead."""
    top: Tensor
    total: Tensor
    counted: Tensor
    own: Tensor
    """Whether the label counts and is in this rank's shard."""
    column: Tensor

    def gradient(self, upstream: Tensor | float) -> Tensor:
        """(softmax − one-hot) × upstream, written over the buffer."""
        scale = torch.where(self.counted, upstream, 0.0).float()
        gradient = self.values.mul_(scale / self.total)
        return gradient.scatter_add_(-1, self.column, -scale * self.own)

    def padded_gradient(self, upstream: Tensor) -> Tensor:
        """The same from the logits, as one kernel once compiled, with rows that suit the head."""
        logits, width = self.values, self.values.size(-1)
        hot = self.own & (torch.arange(width, device=logits.device) == self.column)
        softmax = (logits.float() - self.top).exp() / self.total
        gradient = (softmax - hot.float()) * torch.where(self.counted, upstream, 0.0)
        return F.pad(gradient.to(logits.dtype), (0, head.padding(width)))


def _total(logits: Tensor, top: Tensor) -> Tensor:
    return (logits.float() - top).exp().sum(-1, keepdim=True)


def _losses(
    logits: Tensor, labels: Tensor, group: ProcessGroup, ignore_index: int, compile: bool = False
) -> tuple[Tensor, _Softmax]:
    labels, width = labels[..., None], logits.size(-1)
    # The shards' widths travel with the maxima: each rank fills its own slot and zeroes the rest.
    widths = logits.new_zeros(group.size(), dtype=torch.float32)
    widths[group.rank()].fill_(width)
    message = all_reduce(
        torch.cat([widths, logits.amax(-1).flatten().float()]), group, ReduceOp.MAX
    )
    widths, top = message[: group.size()].long(), message[group.size() :].view(labels.shape)

    counted = labels != ignore_index
    known = (labels >= 0) & (labels < widths.sum())
    assert_on_device(
        (known | ~counted).all(), "A label is outside the vocabulary, and is not ignore_index."
    )
    column = labels - widths[: group.rank()].sum()
    own = counted & (column >= 0) & (column < width)
    column = column * own

    picked = torch.where(own, logits.gather(-1, column).float() - top, 0.0)
    if compile:
        values, total = logits, compiled(_total)(logits, top)
    else:
        # Subtracting across dtypes would make a second buffer on the CPU.
        values = logits - top if logits.dtype == torch.float32 else logits.float().sub_(top)
        total = values.exp_().sum(-1, keepdim=True)
    total, picked = all_reduce(torch.stack([total, picked]), group)
    losses = torch.where(counted[..., 0], (total.log() - picked)[..., 0], 0.0)
    return losses, _Softmax(values, top, total, counted, own, column)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        labels: Tensor,
        group: ProcessGroup,
        ignore_index: int,
        compile: bool,
    ) -> Tensor:
        losses, softmax = _losses(logits.detach(), labels, group, ignore_index, compile)
        ctx.save_for_backward(*softmax)
        ctx.dtype, ctx.compile = logits.dtype, compile
        return losses

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        softmax, upstream = _Softmax(*ctx.saved_tensors), upstream[..., None]
        if ctx.compile:
            padded = compiled(_Softmax.padded_gradient)(softmax, upstream)
            gradient = padded[..., : softmax.values.size(-1)]
        else:
            gradient = softmax.gradient(upstream).to(ctx.dtype)
        return gradient, None, None, None, None


class _Head(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        labels: Tensor,
        group: ProcessGroup,
        ignore_index: int,
        chunk_tokens: int,
    ) -> Tensor:
        of_hidden = hidden.new_empty(hidden.shape) if ctx.needs_input_grad[0] else None
        of_weight = torch.zeros_like(weight) if ctx.needs_input_grad[1] else None

        def chunk_loss(chunk: slice) -> Tensor:  # Its logits are freed when it returns.
            losses, softmax = _losses(
                head.project(hidden[chunk], weight), labels[chunk], group, ignore_index
            )
            if any(ctx.needs_input_grad):
                of_logits = head.aligned(softmax.gradient(1.0), weight.dtype)
            if of_hidden is not None:
                of_hidden[chunk] = head.hidden_gradient(of_logits, weight)
            if of_weight is not None:
                head.add_weight_gradient(of_weight, of_logits, hidden[chunk])
            return losses.sum()

        loss = hidden.new_zeros((), dtype=torch.float32)
        for start in range(0, len(hidden), chunk_tokens):
            loss += chunk_loss(slice(start, start + chunk_tokens))
        ctx.save_for_backward(
            None if of_hidden is None else all_reduce(of_hidden, group), of_weight
        )
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients = (None if saved is None else saved.mul_(upstream) for saved in ctx.saved_tensors)
        return *gradients, None, None, None, None
