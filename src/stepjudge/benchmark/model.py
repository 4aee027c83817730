"""Building the benchmark's model. Submissions and the reference get theirs from this one place."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig

from stepjudge.protocol.messages import Layout, Task, Weight

_RANDOMNESS = re.compile(r"dropout|pdrop|layerdrop|drop_path|jitter")


def build_model(
    task: Task,
    folder: Path,
    device: torch.device,
    seed: int,
    *,
    decoy: bool = False,
    eager_attention: bool = False,
) -> Any:
    """The whole model in train mode, the same on every rank for one seed."""
    options = {
        "dtype": getattr(torch, task.dtype),
        "attn_implementation": "eager" if eager_attention else default_attention(task),
        "trust_remote_code": False,
    }
    config = _config(folder)
    vocab_size = _vocab_size(task, config)
    torch.manual_seed(seed % 2**63)
    if task.pretrained and not decoy:
        model = _load_weights(folder, config, **options)
        if vocab_size != config.get_text_config().vocab_size:
            _set_padding(config, vocab_size)
            model.resize_token_embeddings(vocab_size, mean_resizing=False)
        model.to(device)
    else:
        _set_padding(config, vocab_size)
        config.get_text_config().vocab_size = vocab_size
        with device:
            model = AutoModelForCausalLM.from_config(config, **options)
    if task.gradient_checkpointing:
        # transformers renamed it within version 5, and warns about the old name.
        enable = getattr(model, "activation_checkpointing_enable", None)
        (enable or model.gradient_checkpointing_enable)({"use_reentrant": False})
    return model.train()


def default_attention(task: Task) -> str | None:
    """Flash attention where it can run. Otherwise transformers chooses."""
    usable = task.device == "cuda" and task.dtype == "bfloat16" and find_spec("flash_attn")
    return "flash_attention_2" if usable else None


def describe_model(task: Task, folder: Path) -> Layout:
    """The model's shapes, without touching CUDA. It raises if the model is unusable."""
    model = build_model(task, folder, torch.device("meta"), 0, decoy=True, eager_attention=True)
    if task.pretrained:
        # Ranks first load the weights after the warm-up, when a failure would be the submission's.
        _load_weights(folder, _config(folder), dtype="auto", attn_implementation="eager")
    config = model.config.get_text_config()
    names: dict[torch.Tensor, list[str]] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        names.setdefault(parameter, []).append(name)
    tables = [module for module in model.modules() if isinstance(module, torch.nn.Embedding)]
    _check_positions(task, config, [t for t in tables if t is not model.get_input_embeddings()])
    heads = getattr(config, "num_attention_heads", 0)
    head_size = getattr(config, "head_dim", None) or (config.hidden_size // heads if heads else 0)
    return Layout(
        weights=tuple(Weight(names=tuple(n), shape=tuple(p.shape)) for p, n in names.items()),
        vocab_size=config.vocab_size,
        lookup_parameters=sum(t.weight.numel() for t in tables if len(names[t.weight]) == 1),
        attention_width=config.num_hidden_layers * heads * head_size,
    )


def _load_weights(folder: Path, config: Any, **options: Any) -> Any:
    model, report = AutoModelForCausalLM.from_pretrained(
        folder,
        config=config,
        use_safetensors=True,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        **options,
    )
    # transformers fills these with random numbers.
    if unfit := {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}:
        raise ValueError(
            f"its weights don't fit its config: {len(unfit)} are missing or of another shape, "
            f"among them {min(unfit)}"
        )
    return model


def _check_positions(task: Task, config: Any, tables: list[torch.nn.Embedding]) -> None:
    """A learnt table of positions has an end. OPT's has two spare rows."""
    positions = getattr(config, "max_position_embeddings", None) or 0
    learnt = any(0 <= table.num_embeddings - positions <= 2 for table in tables)
    if learnt and 0 < positions < task.sequence_length - 1:
        raise ValueError(f"it has {positions} positions, too few for benchmark_sequence_length")


def _config(folder: Path) -> Any:
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config.get_text_config().use_cache = False
    _remove_randomness(config)
    return config


def _remove_randomness(config: Any) -> None:
    for key, value in list(vars(config).items()):
        if isinstance(value, PreTrainedConfig):
            _remove_randomness(value)
        elif isinstance(value, float) and _RANDOMNESS.search(key):
            setattr(config, key, 0.0)


def _vocab_size(task: Task, config: Any) -> int:
    """A foreign tokenizer sets the size. With its own, a model keeps any padding rows."""
    if task.own_tokenizer:
        return max(int(config.get_text_config().vocab_size), task.tokenizer_size)
    return task.tokenizer_size


def _set_padding(config: Any, vocab_size: int) -> None:
    text = config.get_text_config()
    if (getattr(text, "pad_token_id", None) or 0) >= vocab_size:
        text.pad_token_id = None
