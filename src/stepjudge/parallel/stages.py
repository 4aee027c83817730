"""Cutting a Hugging Face model into pipeline stages, which still run the model's own forward."""

import copy
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from stepjudge.parallel.llama import is_familiar, require_llama_shape
from stepjudge.parallel.torch_internals import shallow_copy

# The model applies these outside its modules, so every stage would repeat them, or none do them.
_BETWEEN_MODULES = (
    "embedding_multiplier",
    "final_logit_softcapping",
    "logit_scale",
    "logits_scaling",
)


class Elsewhere(nn.Module):
    """Stands in for a module of another stage, so that the rest keep their names."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        # Early in transformers 5, a model asks each layer which mask it wants.
        self.attention_type = getattr(module, "attention_type", None)

    def forward(self, hidden: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return hidden


class Stage(nn.Module):
    """Some layers, from hidden states to hidden states. The last stage has the final norm too."""

    def __init__(self, body: Any, layers: range, last: bool, options: dict[str, Any]) -> None:
        super().__init__()
        self.body = shallow_copy(body)
        self.body.embed_tokens = Elsewhere(body.embed_tokens)
        self.body.layers = _only(body.layers, set(layers))
        if not last:
            self.body.norm = Elsewhere(body.norm)
        # transformers makes no mask for an attention that it doesn't know. Before it makes one, it
        # looks for packed rows, and waits for the GPU's answer. The layers keep the real config.
        self._config, self._maskless = body.config, copy.copy(body.config)
        if is_familiar(body):
            self._maskless._attn_implementation = "stepjudge_maskless"
        self._options = options | {"use_cache": False}
        self.embedded: list[Tensor] = []
        """The first stage's micro-batches. It is called with an index into them, on the host."""

    def forward(self, given: Tensor) -> Tensor:
        hidden = self.embedded[int(given)] if self.embedded else given
        plain = is_familiar(self.body) and _needs_no_mask(self._config, hidden.size(1))
        self.body.config = self._maskless if plain else self._config
        output: Tensor = self.body(inputs_embeds=hidden, **self._options).last_hidden_state
        return output


def _needs_no_mask(config: Any, length: int) -> bool:
    """Without a mask these kernels are causal, and flash attention keeps to a window too."""
    attention, window = config._attn_implementation, getattr(config, "sliding_window", None)
    fits = attention == "sdpa" and (window or length) >= length
    return getattr(config, "is_causal", True) and (fits or "flash_attention" in str(attention))


def _without_positions(attention: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Given them, flash attention looks for packed rows in every layer, and waits for the GPU."""
    return args, {name: value for name, value in kwargs.items() if name != "position_ids"}


def require_splittable(model: Any) -> None:
    require_llama_shape(model, "Pipeline")
    if any(isinstance(module, Elsewhere) for module in model.modules()):
        raise ValueError("This model has already been cut into stages. Make one Pipeline of it.")
    for name in _BETWEEN_MODULES:
        if getattr(model.config, name, None) not in (None, 1):
            raise ValueError(f"Pipeline can't split a model that has {name}.")


def cut(
    model: Any, counts: Sequence[int], own: Sequence[int], options: dict[str, Any]
) -> list[Stage]:
    """Make the stages in `own`, and drop all that the others have from `model`, which frees it."""
    body, last = model.model, len(counts) - 1
    spans = [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]
    if last > 0:
        _require_nothing_between_layers(model)
    stages = [Stage(body, spans[index], index == last, options) for index in own]
    body.layers = _only(body.layers, {layer for index in own for layer in spans[index]})
    if 0 not in own:
        body.embed_tokens = Elsewhere(body.embed_tokens)
    if last not in own:
        body.norm, model.lm_head = Elsewhere(body.norm), Elsewhere(model.lm_head)
    for name, module in body.named_modules():
        if name.endswith(".self_attn") and is_familiar(module):
            module.register_forward_pre_hook(_without_positions, with_kwargs=True)
    return stages


@torch.no_grad()
def _require_nothing_between_layers(model: Any) -> None:
    """Whatever a stage without layers does to its input, every stage would do again."""
    like = model.lm_head.weight
    hidden = torch.arange(2 * model.config.hidden_size, device=like.device).to(like.dtype)
    hidden, empty = hidden.view(1, 2, -1), Stage(model.model, range(0), False, {}).body
    for name, child in list(empty.named_children()):
        if name.startswith("rotary"):  # A file may have made it remember its first answer.
            setattr(empty, name, Elsewhere(child))
    output = empty.forward(inputs_embeds=hidden.clone(), use_cache=False).last_hidden_state
    if not torch.equal(output, hidden):
        raise ValueError(
            f"Pipeline can't split a {type(model).__name__}: "
            "it changes the hidden states outside its layers."
        )


def _only(layers: nn.ModuleList, kept: set[int]) -> nn.ModuleList:
    return nn.ModuleList(
        layer if index in kept else Elsewhere(layer) for index, layer in enumerate(layers)
    )
