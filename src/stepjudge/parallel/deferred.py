"""Linear layers whose weight gradients wait, for a zero-bubble schedule to fill its gaps with.

torch can split a backward pass by itself. But it walks the graph in Python for every micro-batch,
and then starts autograd once more for each weight, which recomputes a checkpointed layer each time.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

Waiting = list[Callable[[], object]]
"""Each of these adds to one weight's gradient."""


def defer_weight_gradients(modules: Iterable[nn.Module], waiting: Waiting) -> None:
    """Make the linear layers among `modules` leave their weight gradients in `waiting`."""
    for module in modules:
        if type(module) is nn.Linear and module.weight.requires_grad:
            module.forward = partial(_forward, module, waiting)  # type: ignore[method-assign]


def take(waiting: Waiting) -> Callable[[], None]:
    """The work that one backward pass has left: PipelineStage's `dw_builder`."""
    work = waiting.copy()
    waiting.clear()

    @torch.no_grad()
    def run() -> None:
        while work:
            work.pop()()

    return run


def _forward(module: nn.Linear, waiting: Waiting, inputs: Tensor) -> Tensor:
    output: Tensor = _Linear.apply(inputs, module.weight, module.bias, waiting)
    return output


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, waiting: Waiting
    ) -> Tensor:
        ctx.save_for_backward(inputs)
        # Not saved: a checkpoint would hand back a detached weight, whose `grad` is its own.
        ctx.weight, ctx.waiting = weight, waiting
        return F.linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs,) = ctx.saved_tensors
        gradient = gradient.contiguous()
        rows = gradient.flatten(0, -2)
        ctx.waiting.append(partial(_add_gradient, ctx.weight, inputs.detach().flatten(0, -2), rows))
        return gradient @ ctx.weight, None, rows.sum(0) if ctx.needs_input_grad[2] else None, None


def _add_gradient(weight: Tensor, inputs: Tensor, gradient: Tensor) -> None:
    if weight.grad is None:
        weight.grad = gradient.T @ inputs
    elif isinstance(weight, DTensor):
        weight.grad += gradient.T @ inputs
    else:
        weight.grad.addmm_(gradient.T, inputs)  # No temporary as large as the weight.
