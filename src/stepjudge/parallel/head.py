"""The output head's three products, for a vocabulary of any size.

cuBLAS has fast kernels only for matrices whose rows start at aligned addresses, and rows of 262,145
logits don't. So logits lie in a buffer with longer rows. The weight is used where it is, but for
its last few rows, which are copied and padded with zeros.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, Partial, Shard

from stepjudge.parallel.deferred import Waiting
from stepjudge.parallel.gradients import local_gradient

ALIGNMENT = 64
"""Elements. The fast kernels need 16 bytes, and do best with 128."""


def padding(width: int) -> int:
    return -width % ALIGNMENT


def project(hidden: Tensor, weight: Tensor) -> Tensor:
    """`hidden @ weight.T`, with aligned rows."""
    if not padding(len(weight)):
        return hidden @ weight.T
    logits = hidden.new_empty(len(hidden), len(weight) + padding(len(weight)))
    bulk, rest = _split(weight, 0)
    torch.mm(hidden, bulk.T, out=logits[:, : len(bulk)])
    torch.mm(hidden, rest.T, out=logits[:, len(bulk) :])
    return logits[:, : len(weight)]


def aligned(gradient: Tensor, dtype: torch.dtype) -> Tensor:
    """The logits' gradient as the two products below want it. It is copied only if it must be."""
    tokens, width = gradient.shape
    if gradient.dtype == dtype and gradient.stride(1) == 1 and not padding(gradient.stride(0)):
        return gradient
    buffer = gradient.new_empty(tokens, width + padding(width), dtype=dtype)
    return buffer[:, :width].copy_(gradient)


def hidden_gradient(of_logits: Tensor, weight: Tensor) -> Tensor:
    """`of_logits @ weight`."""
    if not padding(len(weight)):
        return of_logits @ weight
    (of_bulk, of_rest), (bulk, rest) = _split(of_logits, 1), _split(weight, 0)
    return (of_rest @ rest).addmm_(of_bulk, bulk)


def add_weight_gradient(total: Tensor, of_logits: Tensor, hidden: Tensor) -> Tensor:
    """`total += of_logits.T @ hidden`."""
    if not padding(len(total)):
        return total.addmm_(of_logits.T, hidden)
    (of_bulk, of_rest), (bulk, rest) = _split(of_logits, 1), _split(total, 0)
    bulk.addmm_(of_bulk.T, hidden)
    total[len(bulk) :] = rest.addmm_(of_rest.T, hidden)[: len(total) - len(bulk)]
    return total


def _split(matrix: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Along the vocabulary: a view of the aligned bulk, and a padded copy of the rest."""
    size = matrix.size(dim)
    bulk, rest = matrix.tensor_split([size - size % ALIGNMENT], dim)
    return bulk, F.pad(rest, (0, padding(size)) if dim else (0, 0, 0, padding(size)))


def align_head(head: nn.Module, waiting: Waiting | None) -> None:
    """Make a plain head use these products. With `waiting`, its weight's gradient is left there."""
    if type(head) is nn.Linear and head.bias is None:
        head.forward = partial(_forward, head, waiting)


def _forward(head: nn.Linear, waiting: Waiting | None, hidden: Tensor) -> Tensor:
    weight: Tensor = head.weight
    defer = None if waiting is None else partial(_defer, waiting, weight)
    if not isinstance(weight, DTensor):
        logits: Tensor = _Logits.apply(hidden, weight, defer)
        return logits
    assert isinstance(hidden, DTensor)
    own = weight.to_local()
    if defer and weight.requires_grad:  # Autograd would fill the missing gradient with zeros.
        own = own.detach().requires_grad_()
    shard = _Logits.apply(hidden.to_local(grad_placements=[Partial()]), own, defer)
    whole = torch.empty(*hidden.shape[:-1], len(weight), device="meta")
    return DTensor.from_local(
        shard,
        weight.device_mesh,
        [Shard(whole.dim() - 1)],
        shape=whole.shape,
        stride=whole.stride(),
    )


def _defer(waiting: Waiting, weight: Tensor, of_logits: Tensor, hidden: Tensor) -> None:
    waiting.append(lambda: add_weight_gradient(local_gradient(weight), of_logits, hidden))


class _Logits(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, defer: Any) -> Tensor:
        ctx.save_for_backward(hidden, weight)
        ctx.defer = defer
        return project(hidden.flatten(0, -2), weight).view(*hidden.shape[:-1], -1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight = ctx.saved_tensors
        of_logits = aligned(gradient.flatten(0, -2), weight.dtype)
        rows, of_weight = hidden.detach().flatten(0, -2), None
        if ctx.needs_input_grad[1] and ctx.defer:
            ctx.defer(of_logits, rows)
        elif ctx.needs_input_grad[1]:
            of_weight = add_weight_gradient(torch.zeros_like(weight), of_logits, rows)
        return hidden_gradient(of_logits, weight).view(hidden.shape), of_weight, None
