"""Weights whose rounding to bfloat16 bears witness to one step's gradient.

A weight that stays well clear of every rounding tie ends at the same value in any run that is
nearly right. One that comes near a tie in some step ends elsewhere if that step's gradient was a
little off, in whatever direction. So a file can't hide missing work from them behind noise.
"""

from typing import Any

import torch
from torch import Tensor

from stepjudge.ranks.trusted.optimizers import Rule

NEAR, FAR = 0.015, 0.05
"""A witness's least distance from a tie, in the rule's units. Honest rounding flips nearer ones."""


class Witnesses:
    """For this rank's shard of one weight."""

    def __init__(self, parameter: Any, rule: Rule) -> None:
        self._parameter, self._rule = parameter, rule
        self._steps = steps = rule.steps
        # One number holds the least distance so far, as one of these levels, and then its step.
        kind = torch.int16 if steps < 1024 else torch.int32
        self._levels = min(1000, torch.iinfo(kind).max // steps - 1)
        self._nearest = torch.full_like(parameter.to_local(), self._levels * steps, dtype=kind)

    @torch.no_grad()
    def note(self, step: int) -> None:
        """Call it just before the optimizer's step."""
        if self._parameter.grad is None:
            return
        exact, unit = self._rule.unrounded(self._parameter, step), self._rule.unit(self._parameter)
        tie = (exact.view(torch.int32) & ~0xFFFF | 0x8000).view(torch.float32)
        level = exact.sub_(tie).abs_().mul_(self._levels / (FAR * unit)).clamp_(max=self._levels)
        found = level.to(self._nearest.dtype).mul_(self._steps).add_(step)
        torch.minimum(self._nearest, found, out=self._nearest)

    @torch.no_grad()
    def count(self, runs: list[Tensor]) -> Tensor:
        """[runs + 1, steps]: the witnesses at which each run differs, and then all of them."""
        level = self._nearest // self._steps
        chosen = (level >= NEAR / FAR * self._levels) & (level < self._levels)
        chosen &= self._nearest % self._steps >= self._rule.first_witnessed
        steps, final = (
            self._nearest[chosen].long() % self._steps,
            self._parameter.to_local()[chosen],
        )
        groups = [steps[run.to(final.device)[chosen] != final] for run in runs]
        return torch.stack([group.bincount(minlength=self._steps) for group in (*groups, steps)])
