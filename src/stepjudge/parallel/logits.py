"""From the last hidden states to logits by the model's own code, which may scale or cap them."""

from typing import Any

import torch
from torch import Tensor, nn

from stepjudge.parallel.anatomy import Anatomy, is_familiar, refusal
from stepjudge.parallel.torch_internals import shallow_copy


def head_weight(model: Any) -> Tensor:
    """For `chunked_head_loss`. It refuses a model whose logits are more than a product with it."""
    anatomy = Anatomy.of(model, "head_weight")
    linear = type(anatomy.head).forward is nn.Linear.forward and anatomy.head.bias is None
    if not linear or not is_head_alone(anatomy):
        raise refusal("head_weight", model, "its logits have a bias, a scale or a cap")
    weight: Tensor = anatomy.head.weight
    return weight


def is_head_alone(anatomy: Anatomy) -> bool:
    """Whether the model does nothing between its body and its head, or after."""
    if is_familiar(anatomy.model):
        return True
    if _has_more_than_a_head(anatomy):
        return False
    twin = _after_the_body(anatomy)
    setattr(twin, anatomy.head_name, _Transparent(anatomy.head))
    large = torch.full((1, 1, len(anatomy.head.weight)), 64.0, dtype=anatomy.head.weight.dtype)
    return torch.equal(twin.forward(inputs_embeds=large.clone()).logits, large)


def require_only_a_head(anatomy: Anatomy, part: str) -> None:
    if _has_more_than_a_head(anatomy) or not isinstance(anatomy.head, nn.Linear):
        raise refusal(part, anatomy.model, "its head is more than one linear layer")


def logits_of(anatomy: Anatomy, hidden: Tensor) -> Tensor:
    logits: Tensor = _after_the_body(anatomy).forward(inputs_embeds=hidden).logits
    return logits


def _has_more_than_a_head(anatomy: Anatomy) -> bool:
    known = (f"{anatomy.body_name}.", f"{anatomy.head_name}.")
    return not all(name.startswith(known) for name, _ in anatomy.model.named_parameters())


def _after_the_body(anatomy: Anatomy) -> Any:
    twin = shallow_copy(anatomy.model)
    setattr(twin, anatomy.body_name, _FinishedBody(anatomy.body))
    return twin


class _Transparent(nn.Module):
    """It has a module's attributes, and does nothing."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        vars(self)["original"] = module

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def forward(self, hidden: Tensor) -> Any:
        return hidden


class _FinishedBody(_Transparent):
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return _Output([kwargs["inputs_embeds"]])


class _Output(list[Tensor]):
    """A body's output of any family, with nothing in it but the last hidden states."""

    def __getattr__(self, name: str) -> Tensor | None:
        return self[0] if name == "last_hidden_state" else None
