"""Looking for each token's gradient in a run's residual, R = w − w_ref.

In a linear layer with input x and output gradient δ, a token adds δxᵀ to the gradient. AdamW
scales that by J = 1 / (√v̂ + ε), so a run that lacks the token has a multiple of J ⊙ δxᵀ in R. The
least-squares estimate of that multiple is Σ δᵀ(J ⊙ R)x ÷ Σ (δ²)ᵀJ²(x²), summed over the layers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from stepjudge.ranks.trusted import shards


class TokenProbes:
    """Hooks on a model's linear layers. They change none of its values."""

    def __init__(self, model: nn.Module, runs: int) -> None:
        self.seen: set[int] = set()
        self._runs = runs
        self._sums: list[Tensor] = []
        model.register_forward_pre_hook(self._start_micro_batch, with_kwargs=True)

    def attach(self, index: int, module: Any, scale: Tensor, residuals: list[Tensor]) -> None:
        """`scale` is J, and both it and each run's residual are this rank's shards."""
        probes = [(scale * side).to(module.weight.dtype) for side in (*residuals, scale)]
        measure = partial(self._measure, module, len(module.weight), torch.stack(probes, 1))
        module.register_forward_hook(partial(self._tap, index, measure))

    def collect(self) -> Tensor:
        """[runs + 1, rows, positions]: the numerators and the denominator, since the last call."""
        sums, self._sums = self._sums, []
        return torch.cat(sums, 1)

    def _start_micro_batch(self, model: nn.Module, _: object, inputs: dict[str, Tensor]) -> None:
        tokens = inputs["input_ids"]
        self._sums.append(torch.zeros(self._runs + 1, *tokens.shape, device=tokens.device))

    def _tap(
        self,
        index: int,
        measure: Any,
        module: nn.Module,
        inputs: tuple[Tensor, ...],
        output: Tensor,
    ) -> Any:
        tokens = self._sums[-1].shape[1:]
        if output.shape[:-1] not in (tokens, (tokens.numel(),)):
            return output
        self.seen.add(index)
        return _Tap.apply(output, inputs[0].detach(), measure)  # type: ignore[no-untyped-call]

    def _measure(
        self, module: Any, rows: int, shard: Tensor, deltas: Tensor, inputs: Tensor
    ) -> None:
        # What all tokens share is not evidence about any one of them, and is most of the noise.
        sides = [side.flatten(0, -2) for side in (deltas, inputs)]
        left, right = (side - side.mean(0) for side in sides)
        if not isinstance(module, nn.Linear):  # GPT-2's Conv1D keeps its weight transposed.
            left, right = right, left
        *residuals, scale = shards.gather(shard, rows).unbind(1)
        sums = self._sums[-1].flatten(1)
        for total, residual in zip(sums, residuals, strict=False):
            total += (left @ residual).mul_(right).sum(1, dtype=torch.float32)
        sums[-1] += (left.square_() @ scale).mul_(right.square_()).sum(1, dtype=torch.float32)


class _Tap(torch.autograd.Function):
    """A hook's closure would keep each layer's input alive, where checkpointing drops it."""

    @staticmethod
    def forward(
        context: Any, output: Tensor, inputs: Tensor, measure: Callable[[Tensor, Tensor], None]
    ) -> Tensor:
        context.mark_dirty(output)  # So that the model may still change it in place.
        context.save_for_backward(inputs)
        context.measure = measure
        return output

    @staticmethod
    def backward(context: Any, deltas: Tensor) -> tuple[Tensor, None, None]:
        context.measure(deltas, *context.saved_tensors)
        return deltas, None, None
