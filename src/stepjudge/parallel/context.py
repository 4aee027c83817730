"""Giving a Hugging Face model's attention to a Zigzag."""

import inspect
from typing import Any

from torch import Tensor, nn

from stepjudge.parallel.anatomy import Anatomy, names_in_forward, refusal
from stepjudge.parallel.zigzag import Zigzag

_NAME = "stepjudge_zigzag"
_REGISTRY = "ALL_ATTENTION_FUNCTIONS"


def context_parallel(model: Any) -> None:
    """From now on, call the model as `model(zigzag.shard(tokens, fill=0), zigzag=zigzag)`.

    The Zigzag travels with the call, so a checkpointed layer is recomputed with the right one.
    """
    anatomy = Anatomy.of(model, "context_parallel")
    for attention in _attentions(anatomy):
        # The registry that the model's own code reads. It gets a function that has no state.
        getattr(inspect.getmodule(type(attention).forward), _REGISTRY).register(_NAME, _attend)
    model.config._attn_implementation = _NAME
    if not is_context_parallel(model):
        anatomy.body.register_forward_pre_hook(_add_positions, with_kwargs=True)
        anatomy.body.takes_zigzag = True


def is_context_parallel(model: Any) -> bool:
    """The config can't tell, since several models may share one."""
    return any(hasattr(child, "takes_zigzag") for child in model.children())


def _attentions(anatomy: Anatomy) -> list[nn.Module]:
    """Tokens may meet only in an attention that can be replaced, and that holds for every layer."""
    found = []
    for number, layer in enumerate(anatomy.layers):
        modules = list(layer.modules())
        own = [module for module in modules if _is_replaceable(type(module))]
        if not own or any(map(_looks_along_the_row, modules)):
            reason = f"layer {number} mixes tokens by other means than standard attention"
            raise refusal("context_parallel", anatomy.model, reason)
        found += own
    return found


def _looks_along_the_row(module: nn.Module) -> bool:
    """A convolution, or the parts of a sparse attention that choose or merge keys."""
    return isinstance(module, nn.Conv1d) or type(module).__name__.endswith(
        ("Indexer", "Compressor")
    )


def _is_replaceable(kind: type[nn.Module]) -> bool:
    return _REGISTRY in names_in_forward(kind)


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
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    zigzag: Zigzag | None = None,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if zigzag is None:
        raise refusal("context_parallel", module, "its model doesn't pass arguments on to it")
    for name, option in (options | {"a mask of its own": attention_mask}).items():
        unknown = isinstance(option, Tensor) and name not in ("position_ids", "cache_position")
        if unknown or (name in ("dropout", "softcap") and option):
            raise ValueError(f"context_parallel has no attention with {name}.")
    if getattr(module, "attn_temperature_tuning", False) and zigzag._length >= module.floor_scale:
        raise ValueError("context_parallel has no attention whose temperature grows along the row.")
    window = options["sliding_window"] if "sliding_window" in options else _window(module, zigzag)
    output = zigzag.attention(query, key, value, scale=scaling, window=window)
    return output.transpose(1, 2).contiguous(), None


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
