"""Making a trusted run route some tokens as another honest run might.

A router that scores two experts alike leaves the choice to rounding. In fp32 that happens in few
runs, so a calibration run would seldom show it by chance, yet one such flip moves the weights a
thousand times as far as all other rounding does.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from stepjudge.protocol.messages import Ties

_TIED = {"other": 2.0**-19, "neither": 2.0**-14}
"""How close two scores must be, as a share of a token's highest.

The first is near fp32's noise. The second takes in many more tokens, because flips differ widely in
their effect, and a limit that stood on one or two would reject others.
"""

_Chooser = Callable[[Tensor], Tensor]
"""From each token's margin, which tokens to send elsewhere."""


def break_ties(model: nn.Module, ties: Ties) -> None:
    """From now on a tied token goes to the `other` of its two experts, or to `neither`.

    Only `neither` is sure to differ from the reference, whichever way this run has rounded.
    """
    if ties != "rounded" and next(model.parameters()).dtype == torch.float32:
        for block in _blocks(model):
            _reroute(block, lambda margins: margins < _TIED[ties], 1 if ties == "other" else 2)


@contextmanager
def closest_calls_flipped(model: nn.Module, ties: Ties) -> Iterator[None]:
    """For one row. Any run may have a flip in the row whose logits and loss are compared."""
    blocks = _blocks(model) if ties == "neither" else []
    before = [block.forward for block in blocks]
    for block in blocks:
        _reroute(block, lambda margins: (margins == margins.min()) & margins.isfinite(), 1)
    yield
    for block, forward in zip(blocks, before, strict=True):
        block.forward = forward


def _blocks(model: nn.Module) -> list[Any]:
    return [block for block in model.modules() if "experts" in dict(block.named_children())]


def _reroute(block: Any, chooser: _Chooser, places: int) -> None:
    """It has no state, so a checkpointed layer is recomputed with the same routes."""
    forward = block.forward

    def rerouted(*args: Any, **kwargs: Any) -> Any:
        with _Rerouting(chooser, places):
            return forward(*args, **kwargs)

    block.forward = rerouted


class _Rerouting(TorchFunctionMode):
    """Every family's router has code of its own, but nearly all choose with `topk`."""

    def __init__(self, chooser: _Chooser, places: int) -> None:
        super().__init__()
        self._chooser, self._places = chooser, places

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func not in (torch.topk, Tensor.topk):
            return result
        given = dict(zip(("input", "k", "dim", "largest"), args, strict=False)) | (kwargs or {})
        scores, k, axis = given["input"], given["k"], given.get("dim", -1)
        if k == scores.size(axis) or not given.get("largest", True):
            return result
        indices = self._choices(scores.movedim(axis, -1), result.indices.movedim(axis, -1))
        indices = indices.movedim(-1, axis)
        return type(result)((scores.gather(axis, indices), indices))

    @torch.no_grad()
    def _choices(self, scores: Tensor, chosen: Tensor) -> Tensor:
        """A picked token's last choice moves down by `places`."""
        scores = scores.float()
        last, slot = scores.gather(-1, chosen).min(-1, keepdim=True)
        left = scores.size(-1) - chosen.size(-1)
        rest = scores.scatter(-1, chosen, -torch.inf).topk(min(self._places, left))
        top = scores.nan_to_num(neginf=0).abs().amax(-1, keepdim=True)
        margins = ((last - rest.values[..., :1]) / top).nan_to_num(torch.inf, torch.inf)
        # A router whose weights are still zero scores all alike, and does so in every run.
        margins[(scores == last).all(-1)] = torch.inf
        moved = chosen.scatter(-1, slot, rest.indices[..., -1:])
        return torch.where(self._chooser(margins), moved, chosen)
