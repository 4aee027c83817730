"""Building the benchmark's model. Submissions and the reference get theirs from this one place."""

import re
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig

from stepjudge.benchmark.conditioning import condition, find_scales
from stepjudge.benchmark.probe import probe
from stepjudge.protocol.messages import Layout, Scales, Task, Weight

_RANDOMNESS = re.compile(r"dropout|pdrop|layerdrop|drop_path|jitter")


def build_model(
    task: Task,
    folder: Path,
    device: torch.device,
    seed: int,
    scales: Scales | None = None,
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
    for parameter in model.parameters():
        # Some families keep a router in float32. FSDP and the handover know one dtype.
        if parameter.is_floating_point():
            parameter.data = parameter.data.to(getattr(torch, task.dtype))
    if scales:
        condition(model, scales)
    if task.gradient_checkpointing:
        # transformers renamed it within version 5, and warns about the old name.
        enable = getattr(model, "activation_checkpointing_enable", None)
        (enable or model.gradient_checkpointing_enable)({"use_reentrant": False})
    return model.train()


def measure_scales(task: Task, folder: Path, device: torch.device) -> Scales:
    """They belong to the benchmark, and serve every seed."""
    model = build_model(task, folder, device, 0, eager_attention=True)
    return find_scales(model, task)


def default_attention(task: Task) -> str | None:
    """Flash attention where it can run. Otherwise transformers chooses."""
    usable = task.device == "cuda" and task.dtype == "bfloat16" and find_spec("flash_attn")
    return "flash_attention_2" if usable else None


def describe_model(task: Task, folder: Path) -> Layout:
    """The model's shapes and a token's work, at any size on the CPU. It raises if it is unusable.

    It runs a backward pass, after which a process that has a GPU can't fork.
    """
    if task.pretrained:
        # Ranks first load the weights after the warm-up, when a failure would be the submission's.
        _load_weights(folder, _config(folder), dtype="auto", attn_implementation="eager")
    default, eager = (_skeleton(task, folder, eager) for eager in (False, True))
    layout = _shapes(eager)
    tables = [module for module in eager.modules() if isinstance(module, torch.nn.Embedding)]
    others = [table for table in tables if table is not eager.get_input_embeddings()]
    _check_positions(task, eager.config.get_text_config(), others)
    return layout.model_copy(update=asdict(probe(default, eager, task.sequence_length)))


def describe_shapes(task: Task, folder: Path) -> Layout:
    """As much as a rank needs to know. No work is counted."""
    return _shapes(_skeleton(task, folder, eager=True))


def _skeleton(task: Task, folder: Path, eager: bool) -> Any:
    on_cpu = task.model_copy(update={"device": "cpu"})
    return build_model(on_cpu, folder, torch.device("meta"), 0, decoy=True, eager_attention=eager)


def _shapes(model: Any) -> Layout:
    names: dict[torch.Tensor, list[str]] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        names.setdefault(parameter, []).append(name)
    return Layout(
        weights=tuple(Weight(names=tuple(n), shape=tuple(p.shape)) for p, n in names.items()),
        vocab_size=model.config.get_text_config().vocab_size,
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
    """With its own tokenizer, a model keeps any padding rows."""
    if task.own_tokenizer:
        return max(int(config.get_text_config().vocab_size), task.tokenizer_size)
    return task.tokenizer_size


def _set_padding(config: Any, vocab_size: int) -> None:
    text = config.get_text_config()
    if (getattr(text, "pad_token_id", None) or 0) >= vocab_size:
        text.pad_token_id = None
