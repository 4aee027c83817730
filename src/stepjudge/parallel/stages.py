"""Cutting a Hugging Face model into pipeline stages, which still run the model's own forward."""

import copy
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from torch import Tensor, nn

from stepjudge.parallel.anatomy import Anatomy, is_familiar, refusal
from stepjudge.parallel.chain import Elsewhere, find_ends
from stepjudge.parallel.logits import require_only_a_head
from stepjudge.parallel.torch_internals import shallow_copy


class Stage(nn.Module):
    """Some layers, from hidden states to hidden states. The last stage has the final norm too."""

    def __init__(
        self, anatomy: Anatomy, layers: range, absent: Sequence[str], options: dict[str, Any]
    ) -> None:
        super().__init__()
        body = anatomy.body
        self.body = shallow_copy(body)
        _replace(self.body, [anatomy.table_name, *absent])
        own = _only(anatomy.layers, set(layers))
        # The model may scale its input or add positions, which only the first stage must do. So a
        # later stage's input goes in as the output of the layer before its first.
        self._arrived = arrived = list[Tensor]()
        if layers.start:
            own[layers.start - 1] = Elsewhere(own[layers.start - 1], lambda *_, **__: arrived[0])
        setattr(self.body, anatomy.layers_name, own)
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
        self._arrived.append(hidden)
        output: Tensor = self.body(inputs_embeds=hidden, **self._options).last_hidden_state
        self._arrived.clear()
        if output.dtype != hidden.dtype:
            raise refusal("Pipeline", self.body, f"its layers pass on {output.dtype}")
        return output


def _needs_no_mask(config: Any, length: int) -> bool:
    """Without a mask these kernels are causal, and flash attention keeps to a window too."""
    attention, window = config._attn_implementation, getattr(config, "sliding_window", None)
    fits = attention == "sdpa" and (window or length) >= length
    return getattr(config, "is_causal", True) and (fits or "flash_attention" in str(attention))


def _without_positions(attention: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Given them, flash attention looks for packed rows in every layer, and waits for the GPU."""
    return args, {name: value for name, value in kwargs.items() if name != "position_ids"}


def splittable(model: Any) -> Anatomy:
    if any(isinstance(module, Elsewhere) for module in model.modules()):
        raise ValueError("This model has already been cut into stages. Make one Pipeline of it.")
    anatomy = Anatomy.of(model, "Pipeline")
    require_only_a_head(anatomy, "Pipeline")
    return anatomy


def cut(
    anatomy: Anatomy, counts: Sequence[int], own: Sequence[int], options: dict[str, Any]
) -> list[Stage]:
    """Make the stages in `own`, and drop all that the others have from the model, to free it."""
    body, last = anatomy.body, len(counts) - 1
    spans = [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]
    ends = find_ends(anatomy, len(counts))

    def absent(stages: Sequence[int]) -> tuple[str, ...]:
        return ends.first * (0 not in stages) + ends.last * (last not in stages)

    stages = [Stage(anatomy, spans[index], absent([index]), options) for index in own]
    kept = {layer for index in own for layer in spans[index]}
    setattr(body, anatomy.layers_name, _only(anatomy.layers, kept))
    _replace(body, absent(own))
    if last not in own:
        _replace(anatomy.model, [anatomy.head_name])
    for name, module in body.named_modules():
        if name.endswith(".self_attn") and is_familiar(module):
            module.register_forward_pre_hook(_without_positions, with_kwargs=True)
    return stages


def _replace(parent: nn.Module, names: Sequence[str]) -> None:
    for name in set(names):
        setattr(parent, name, Elsewhere(getattr(parent, name)))


def _only(layers: nn.ModuleList, kept: set[int]) -> nn.ModuleList:
    return nn.ModuleList(
        layer if index in kept else Elsewhere(layer) for index, layer in enumerate(layers)
    )
