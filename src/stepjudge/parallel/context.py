"""Giving a Hugging Face model's attention to a Zigzag."""

import inspect
from typing import Any

from torch import Tensor, nn

from stepjudge.parallel.llama import require_llama_shape
from stepjudge.parallel.zigzag import Zigzag

_NAME = "stepjudge_zigzag"


def context_parallel(model: Any) -> None:
    """From now on, call the model as `model(zigzag.shard(tokens, fill=0), zigzag=zigzag)`.

    The Zigzag travels with the call, so a checkpointed layer is recomputed with the right one.
    """
    require_llama_shape(model, "context_parallel", "self_attn")
    # The registry that the model's own code reads. It gets a function that has no state.
    source = inspect.getmodule(type(model.model.layers[0].self_attn).forward)
    registry = getattr(source, "ALL_ATTENTION_FUNCTIONS", None)
    if registry is None:
        raise ValueError(f"The attention of {type(model).__name__} can't be replaced.")
    registry.register(_NAME, _attend)
    model.config._attn_implementation = _NAME
    if not is_context_parallel(model):
        model.model.register_forward_pre_hook(_add_positions, with_kwargs=True)
        model.model.takes_zigzag = True


def is_context_parallel(model: Any) -> bool:
    """The config can't tell, since several models may share one."""
    return hasattr(model.model, "takes_zigzag")


def _add_positions(body: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    if not isinstance(zigzag := kwargs.get("zigzag"), Zigzag):
        raise TypeError("After context_parallel, call the model with zigzag=Zigzag(...).")
    if kwargs.get("attention_mask") is not None:
        raise ValueError("context_parallel takes no attention_mask. Give Zigzag the documents.")
    _require_fixed_frequencies(body.config, zigzag)
    if kwargs.get("position_ids") is None:
        kwargs = kwargs | {"position_ids": zigzag.positions}
    return args, kwargs


def _require_fixed_frequencies(config: Any, zigzag: Zigzag) -> None:
    """Some rotary embeddings stretch to the last position that they see, which differs by rank."""
    given = getattr(config, "rope_parameters", None) or {}
    for rope in (given, *(each for each in given.values() if isinstance(each, dict))):
        if (kind := rope.get("rope_type")) in ("dynamic", "longrope") and zigzag._group.size() > 1:
            reach = config.max_position_embeddings
            if kind == "longrope":
                reach = rope.get("original_max_position_embeddings", reach)
            if zigzag._length > reach:
                raise ValueError(f"context_parallel has no {kind} RoPE beyond {reach} tokens.")


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    zigzag: Zigzag,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    for name in ("dropout", "softcap", "s_aux"):
        if isinstance(option := options.get(name), Tensor) or option:
            raise ValueError(f"context_parallel has no attention with {name}.")
    window = options["sliding_window"] if "sliding_window" in options else _window(module, zigzag)
    output = zigzag.attention(query, key, value, scale=scaling, window=window)
    return output.transpose(1, 2), None


def _window(attention: Any, zigzag: Zigzag) -> int | None:
    """Some models put it only into a mask, and none is made for a Zigzag."""
    config = attention.config
    window: int | None = getattr(config, "sliding_window", None)
    if kinds := getattr(config, "layer_types", None):
        kind = kinds[attention.layer_idx]
        if kind == "chunked_attention" and config.attention_chunk_size < zigzag._length:
            raise ValueError("context_parallel has no chunked attention.")
        return window if kind == "sliding_attention" else None
    if window and hasattr(inspect.getmodule(type(attention)), "create_sliding_window_causal_mask"):
        return window
    return None
