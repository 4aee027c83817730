"""`torch.compile` for the work between a layer's matmuls, which is bound by memory's speed.

The linear layers stay outside, so their weight gradients can still be deferred. What is compiled is
a few functions and no module, so every layer of every model of one shape shares the same kernels.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from stepjudge.parallel.anatomy import is_familiar


@cache
def compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compile(function, dynamic=False)


def compile_pointwise(model: Any) -> None:
    """The norms, and the MLP's gate. A forward that the caller has replaced is left alone."""
    for name, module in model.named_modules():
        if "forward" in vars(module):
            continue
        kind = type(module)
        if kind.__name__.endswith("RMSNorm"):
            module.forward = partial(compiled(kind.forward), module)
        elif name.endswith(".mlp") and is_familiar(module):
            module.forward = partial(_mlp, module)


def _mlp(mlp: Any, hidden: Tensor) -> Any:
    return mlp.down_proj(compiled(_gate)(mlp.act_fn, mlp.gate_proj(hidden), mlp.up_proj(hidden)))


def _gate(activation: Callable[[Tensor], Tensor], gate: Tensor, up: Tensor) -> Tensor:
    return activation(gate) * up
