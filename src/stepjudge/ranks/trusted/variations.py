"""How the trusted trainer departs from the reference: other rounding, or a deliberate fault."""

from collections import Counter
from functools import partial
from typing import Any

import torch
from torch import nn


def layers(model: nn.Module) -> list[Any]:
    """The transformer blocks: the model's largest list of modules."""
    lists = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
    lists.sort(key=lambda blocks: sum(p.numel() for p in blocks.parameters()))
    return list(lists[-1]) if lists else []


def separable_layers(model: nn.Module) -> list[Any]:
    """The blocks that share no weight with another part of the model. FSDP can take them alone."""

    def holders(module: nn.Module) -> Counter[int]:
        return Counter(id(p) for _, p in module.named_parameters(remove_duplicate=False))

    everywhere = holders(model).items()
    return [layer for layer in layers(model) if holders(layer).items() <= everywhere]


def split_matmuls(model: nn.Module, parts: int) -> None:
    """Round as tensor parallelism does: partial products are rounded, then summed."""
    if parts > 1:
        for layer in layers(model):
            for module in layer.modules():
                if type(module) is nn.Linear:
                    module.forward = partial(_split_linear, module, parts)  # type: ignore[method-assign]


def _split_linear(module: nn.Linear, parts: int, inputs: torch.Tensor) -> torch.Tensor:
    pairs = zip(inputs.chunk(parts, -1), module.weight.chunk(parts, -1), strict=True)
    total, *rest = (nn.functional.linear(columns, weight) for columns, weight in pairs)
    for product in rest:
        total = total + product
    return total if module.bias is None else total + module.bias


def token_shares(rows: torch.Tensor, fault: str | None) -> torch.Tensor:
    """Each token's share of the loss: equal, unless the fault leaves some out."""
    shares = torch.ones_like(rows[:, 1:], dtype=torch.float32)
    if fault == "drop_row":
        shares[::16] = 0
    if fault == "cut_sequences":
        shares[:, -max(1, shares.shape[1] // 8) :] = 0
    return shares / shares.sum().clamp(min=1)


def spoil_gradients(model: nn.Module, fault: str | None) -> None:
    if fault == "skip_step":
        model.zero_grad()
    if fault == "skip_backward":
        model.zero_grad(set_to_none=False)
    if fault == "freeze_layer":
        blocks = layers(model)
        blocks[len(blocks) // 2].zero_grad()
