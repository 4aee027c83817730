"""Finding out whether a model's body is a chain of layers, which is what a pipeline can cut.

The body's own forward runs on two tokens, with a stand-in for every module. That shows what each
layer is given, and what comes before and after the layers, and touches no weight.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from stepjudge.parallel.anatomy import Anatomy, refusal
from stepjudge.parallel.torch_internals import shallow_copy

_OUTSIDE = "it changes the hidden states outside its layers"
_MORE = "its layers pass on more than the hidden states"


class Elsewhere(nn.Module):
    """Stands in for a module of another stage, so that the rest keep their names."""

    def __init__(self, module: nn.Module, answer: Callable[..., Tensor] | None = None) -> None:
        super().__init__()
        # Some models ask each layer which mask it wants.
        for name in ("attention_type", "layer_type", "block_type"):
            setattr(self, name, getattr(module, name, None))
        self._answer = answer or (_nothing if isinstance(module, nn.Embedding) else _unchanged)

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        return self._answer(*args, **kwargs)


def _unchanged(hidden_states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return hidden_states


def _nothing(indices: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """What a table of positions adds, where it isn't."""
    return torch.zeros((), device=indices.device)


@dataclass(frozen=True)
class Ends:
    """The body's norms and weights that come before its layers, and after them."""

    first: tuple[str, ...]
    last: tuple[str, ...]


def find_ends(anatomy: Anatomy, stages: int) -> Ends:
    """Raises unless stages that pass on only the hidden states add up to the whole body."""
    by_tokens, by_embeddings = _Walk(anatomy, tokens=True), _Walk(anatomy, tokens=False)
    faults = by_tokens.faults + by_embeddings.faults
    if stages == 1 and by_embeddings.entering:  # It only has to start from embeddings.
        faults.clear()
    if not all(map(torch.equal, by_tokens.entering, by_embeddings.entering)):
        faults.append("it treats tokens and their embeddings differently")
    if faults:
        raise refusal("Pipeline", anatomy.model, faults[0])
    return Ends((anatomy.table_name, *by_tokens.before), tuple(by_tokens.after))


class _Walk:
    def __init__(self, anatomy: Anatomy, *, tokens: bool) -> None:
        self.before: list[str] = []
        self.after: list[str] = []
        self.faults: list[str] = []
        self.entering: list[Tensor] = []
        """What the first layer gets, if the walk comes that far."""
        self._order: list[int] = []
        like, self._count = anatomy.table.weight, len(anatomy.layers)
        self._ids = torch.ones(1, 2, dtype=torch.int64, device=like.device)
        size = (1, 2, like.size(1))
        self._hidden = torch.ones(size, dtype=like.dtype, device=like.device, requires_grad=True)
        given = {"input_ids": self._ids} if tokens else {"inputs_embeds": self._hidden}
        try:
            with torch.enable_grad():
                output = self._hollow(anatomy).forward(**given, use_cache=False).last_hidden_state
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            self.faults.append("its forward needs more of its layers than their hidden states")
            return
        if self._order != list(range(self._count)):
            self.faults.append("it doesn't run each layer once, in order")
        elif not torch.equal(output, self._hidden) or set(self.before) & set(self.after):
            self.faults.append(_OUTSIDE)
        if tokens:
            self._check_weights(anatomy)

    def _hollow(self, anatomy: Anatomy) -> Any:
        body = shallow_copy(anatomy.body)
        for name, child in anatomy.body.named_children():
            if name == anatomy.layers_name:
                layers = (Elsewhere(each, partial(self._layer, n)) for n, each in enumerate(child))
                setattr(body, name, nn.ModuleList(layers))
            elif "norm" in name or list(child.parameters()):
                answer = self._embed if name == anatomy.table_name else Elsewhere(child)
                setattr(body, name, Elsewhere(child, partial(self._end, name, answer)))
            elif name == "rotary_emb":  # A file may have made it remember its first answer.
                setattr(body, name, Elsewhere(child, _nothing))
            elif isinstance(child, nn.Dropout):
                setattr(body, name, Elsewhere(child))
        return body

    def _embed(self, tokens: Tensor) -> Tensor:
        return self._hidden

    def _end(self, name: str, answer: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        if 0 < len(self._order) < self._count:
            self.faults.append(_OUTSIDE)
        (self.after if self._order else self.before).append(name)
        return answer(*args, **kwargs)

    def _layer(self, number: int, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not self._order:
            self.entering.append(hidden_states)
        elif hidden_states is not self._hidden:
            self.faults.append(_OUTSIDE)
        if hidden_states.shape != self._hidden.shape or any(map(self._is_state, args)):
            self.faults.append(_MORE)
        if any(map(self._is_state, kwargs.values())):
            self.faults.append(_MORE)
        self._order.append(number)
        self._hidden = hidden_states + 1
        return self._hidden

    def _is_state(self, argument: object) -> bool:
        """Whether it comes from the tokens, or is an empty container for the layers to fill."""
        if isinstance(argument, Tensor):
            return argument.requires_grad or argument is self._ids
        if isinstance(argument, Mapping | list):
            items = argument.values() if isinstance(argument, Mapping) else argument
            return not argument or any(map(self._is_state, items))
        return isinstance(argument, tuple) and any(map(self._is_state, argument))

    def _check_weights(self, anatomy: Anatomy) -> None:
        owners = [getattr(anatomy.body, name) for name in (*self.before, *self.after)]
        held = list(_weights(*owners, *anatomy.layers))
        if len(held) != len(set(held)):
            self.faults.append("its layers share weights")
        elif set(held) != set(_weights(anatomy.body)):
            self.faults.append("it has weights that belong to no layer and to neither end")


def _weights(*modules: nn.Module) -> Iterator[int]:
    return (id(weight) for module in modules for weight in module.parameters())
