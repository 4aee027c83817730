"""Weights whose rounding to bfloat16 bears witness to one step's gradient.

A weight that stays well clear of every rounding tie ends at the same value in any run that is
nearly right. One that comes near a tie in some step ends elsewhere if that step's gradient was a
little off, in whatever direction. So a file can't hide missing work from them behind noise.
"""

from typing import Any

import torch
from torch import Tensor

NEAR, FAR = 0.015, 0.05
"""A witness's least distance from a tie, in learning rates. Honest rounding flips nearer ones."""


class Witnesses:
    """For this rank's shard of one weight."""

    def __init__(self, parameter: Any, optimizer: torch.optim.AdamW, steps: int) -> None:
        self._parameter, self._optimizer, self._steps = parameter, optimizer, steps
        # One number holds the least distance so far, as one of these levels, and then its step.
        kind = torch.int16 if steps < 1024 else torch.int32
        self._levels = min(1000, torch.iinfo(kind).max // steps - 1)
        self._nearest = torch.full_like(parameter.to_local(), self._levels * steps, dtype=kind)

    @torch.no_grad()
    def note(self, step: int) -> None:
        """Call it just before the optimizer's step."""
        if self._parameter.grad is None:
            return
        exact, lr = self._unrounded(step), self._optimizer.defaults["lr"]
        tie = (exact.view(torch.int32) & ~0xFFFF | 0x8000).view(torch.float32)
        level = exact.sub_(tie).abs_().mul_(self._levels / (FAR * lr)).clamp_(max=self._levels)
        found = level.to(self._nearest.dtype).mul_(self._steps).add_(step)
        torch.minimum(self._nearest, found, out=self._nearest)

    @torch.no_grad()
    def count(self, runs: list[Tensor]) -> Tensor:
        """[runs + 1, steps]: the witnesses at which each run differs, and then all of them."""
        level = self._nearest // self._steps
        chosen = (level >= NEAR / FAR * self._levels) & (level < self._levels)
        steps, final = (
            self._nearest[chosen].long() % self._steps,
            self._parameter.to_local()[chosen],
        )
        groups = [steps[run.to(final.device)[chosen] != final] for run in runs]
        return torch.stack([group.bincount(minlength=self._steps) for group in (*groups, steps)])

    def _unrounded(self, step: int) -> Tensor:
        """Where AdamW is about to take the weight."""
        settings, state = self._optimizer.defaults, self._optimizer.state[self._parameter]
        (beta1, beta2), lr = settings["betas"], settings["lr"]
        gradient = self._parameter.grad.to_local().float()
        mean, square = gradient * (1 - beta1), gradient.square().mul_(1 - beta2)
        if state:
            mean.add_(state["exp_avg"].to_local(), alpha=beta1)
            square.add_(state["exp_avg_sq"].to_local(), alpha=beta2)
        root = square.div_(1 - beta2 ** (step + 1)).sqrt_().add_(settings["eps"])
        weight: Tensor = self._parameter.to_local().float() * (1 - lr * settings["weight_decay"])
        return weight.addcdiv_(mean, root, value=-lr / (1 - beta1 ** (step + 1)))
