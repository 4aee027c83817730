"""What the toolkit assumes of a Hugging Face model: the shape of Llama, Mistral and Qwen."""

from typing import Any

_MODULES = ("model.embed_tokens", "model.layers", "model.norm", "lm_head")
_FAMILIAR = tuple(f"transformers.models.{name}." for name in ("llama", "mistral", "qwen2", "qwen3"))


def require_llama_shape(model: Any, part: str, *in_each_layer: str) -> None:
    """`part` is the caller's public name, and `in_each_layer` the modules that it needs there."""
    names = {name for name, _ in model.named_modules()}
    layers = range(len(model.model.layers) if "model.layers" in names else 0)
    inner = [f"model.layers.{index}.{name}" for index in layers for name in in_each_layer]
    if missing := next((name for name in (*_MODULES, *inner) if name not in names), None):
        raise ValueError(
            f"{part} needs a whole Llama-shaped model, "
            f"and this {type(model).__name__} has no {missing}."
        )


def is_familiar(module: Any) -> bool:
    """Whether its code is known well enough to take short cuts through it."""
    return type(module).__module__.startswith(_FAMILIAR)


def is_tied(model: Any) -> bool:
    return model.lm_head.weight is model.model.embed_tokens.weight
