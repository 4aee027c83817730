"""The benchmark's optimizers, each with what an audit must know of its arithmetic."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from stepjudge.protocol.messages import Recipe, Task

_SGD_UNIT = 4
"""AdamW's momentum spreads a gradient's noise about as much, so one band of witnesses fits both."""
_ADAMW_STATE = "exp_avg", "exp_avg_sq", "step"
_ADAMW_SETTINGS = "lr", "weight_decay", "eps", "amsgrad", "maximize", "foreach", "fused"


class Rule(ABC):
    """Its tensors are this rank's shards. Steps count from 0."""

    first_witnessed = 0

    def __init__(self, optimizer: torch.optim.Optimizer, steps: int) -> None:
        self.optimizer, self.steps = optimizer, steps
        self._settings = settings = optimizer.defaults
        self._lr: float = settings["lr"]
        self._kept: float = 1 - settings["lr"] * settings["weight_decay"]

    @abstractmethod
    def scale(self, moments: Tensor) -> Tensor:
        """J, by which each element of a gradient is multiplied, from the last second moments."""

    @abstractmethod
    def lasting_effect(self, step: int) -> float:
        """How far a scaled gradient of this step has moved a weight by the end."""

    @abstractmethod
    def unrounded(self, parameter: Any, step: int) -> Tensor:
        """Where the weight is about to go, in float32."""

    @abstractmethod
    def unit(self, parameter: Any) -> Tensor | float:
        """The move by which a witness's distance from a tie is measured."""


def rule_for(parameters: list[Any], task: Task, recipe: Recipe) -> Rule:
    kernel: dict[str, Any] = {name: recipe.adamw == name for name in ("fused", "foreach")}
    settings = task.optimizer | kernel
    if settings.pop("name", "adamw") == "sgd":
        return _Sgd(_SgdOnShards(parameters, **settings), task.steps)
    return _AdamW(_AdamWOnShards(parameters, **settings), task.steps)


def _with_gradients(parameters: list[Any]) -> tuple[list[Any], list[Tensor], list[Tensor]]:
    """Those that have one, and this rank's shards of them and of their gradients."""
    trained = [parameter for parameter in parameters if parameter.grad is not None]
    weights = [parameter.to_local() for parameter in trained]
    return trained, weights, [parameter.grad.to_local() for parameter in trained]


class _AdamWOnShards(torch.optim.AdamW):
    """The same kernels, without DTensor's slow search for a sharding. Its state is shards too."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        [group] = self.param_groups
        trained, weights, gradients = _with_gradients(group["params"])
        states = [self.state[parameter] for parameter in trained]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state["exp_avg"] = torch.zeros_like(weight)
                state["exp_avg_sq"] = torch.zeros_like(weight)
                state["step"] = torch.zeros((), device=weight.device if group["fused"] else "cpu")
        means, squares, steps = ([state[key] for state in states] for key in _ADAMW_STATE)
        settings = {key: group[key] for key in _ADAMW_SETTINGS}
        settings["beta1"], settings["beta2"] = group["betas"]
        adamw(weights, gradients, means, squares, [], steps, **settings)


class _AdamW(Rule):
    first_witnessed = 1
    """Its first step is a sign, so the few witnesses of that step have no gradient."""

    def scale(self, moments: Tensor) -> Tensor:
        """1 / (√v̂ + ε). The last step's v̂ serves for all, since every step's can't be kept."""
        correction = 1 - self._settings["betas"][1] ** self.steps
        root: Tensor = (moments.float() / correction).sqrt_()
        # Where v̂ is near 0 by chance, the response is far from linear, and would drown the rest.
        root.clamp_(min=root.mean(1, keepdim=True) / 2)
        return root.add_(self._settings["eps"]).reciprocal_()

    def lasting_effect(self, step: int) -> float:
        lr, beta1 = self._lr, self._settings["betas"][0]
        later = range(step, self.steps)
        return float(
            sum(lr * (1 - beta1) * beta1 ** (u - step) / (1 - beta1 ** (u + 1)) for u in later)
        )

    def unrounded(self, parameter: Any, step: int) -> Tensor:
        beta1, beta2 = self._settings["betas"]
        gradient = parameter.grad.to_local().float()
        mean, square = gradient * (1 - beta1), gradient.square().mul_(1 - beta2)
        if state := self.optimizer.state[parameter]:
            mean.add_(state["exp_avg"], alpha=beta1)
            square.add_(state["exp_avg_sq"], alpha=beta2)
        root = square.div_(1 - beta2 ** (step + 1)).sqrt_().add_(self._settings["eps"])
        weight: Tensor = parameter.to_local().float() * self._kept
        return weight.addcdiv_(mean, root, value=-self._lr / (1 - beta1 ** (step + 1)))

    def unit(self, parameter: Any) -> float:
        return self._lr


class _SgdOnShards(torch.optim.SGD):
    """Only the fused kernel rounds a weight just once, and it takes no DTensor."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        [group] = self.param_groups
        trained, weights, gradients = _with_gradients(group["params"])
        settings = {key: value for key, value in self.defaults.items() if key != "differentiable"}
        in_float32 = all(weight.dtype == torch.float32 for weight in weights)
        if in_float32 and not (group["fused"] or group["foreach"]):
            # As a file may write it by hand. In bfloat16 the second rounding would drown gradients.
            for weight in weights:
                weight.mul_(1 - group["lr"] * group["weight_decay"])
            settings["weight_decay"] = 0
        sgd(weights, gradients, [None] * len(trained), **settings)


class _Sgd(Rule):
    def scale(self, moments: Tensor) -> Tensor:
        return torch.ones_like(moments, dtype=torch.float32)

    def lasting_effect(self, step: int) -> float:
        return self._lr * self._kept ** (self.steps - 1 - step)

    def unrounded(self, parameter: Any, step: int) -> Tensor:
        weight: Tensor = parameter.to_local().float() * self._kept
        return weight.add_(parameter.grad.to_local(), alpha=-self._lr)

    def unit(self, parameter: Any) -> Tensor:
        """By row, since a head's gradient is far larger for a common token than for a rare one."""
        typical: Tensor = parameter.grad.to_local().float().square_().mean(1, keepdim=True).sqrt_()
        return typical.mul_(_SGD_UNIT * self._lr).clamp_(min=1e-30)
