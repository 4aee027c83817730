"""The settings that a validator publishes, and how far a miner's machine believes them."""

import os
from collections.abc import Callable
from typing import Any

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.text import one_line
from stepjudge.hparams.file import all_keys, load_hparams, parse_hparams
from stepjudge.hparams.settings import Hparams, Resources

PRIVATE = "<private>"
"""What is published in the place of a path on the validator's host."""

_NAMES = ("benchmark_model_name", "benchmark_tokenizer_name", "benchmark_dataset_name")
_LIMITS = ("memory_limit", "shm_size", "scratch_size", "output_limit", "process_limit")
# Keys, and beginnings of keys. A new setting is private until it is named here.
_PUBLIC = (
    *("device", "dtype", "link", "gradient_checkpointing", "eval_steps", "eval_timeout"),
    *("ready_timeout", "benchmark_model_", "benchmark_tokenizer_", "benchmark_data"),
    *("benchmark_sequence_length", "benchmark_batch_size", "benchmark_relabel_rows"),
    "reference.micro_batch_tokens",
    *("optimizer.", "verification.", "mfu.", "static_check."),
    *(f"docker.{key}" for key in ("num_gpus", "share_gpu", *_LIMITS)),
    *("evaluation_runs", "min_success_rate", "block_time", "min_blocks_between_commits"),
    *("adaptive_threshold.", "title_match."),
)
PUBLIC_KEYS = frozenset(
    key for key, field in all_keys() if field.description and key.startswith(_PUBLIC)
)


def publish(hparams: Hparams) -> dict[str, Any]:
    values, _ = _sift(hparams.model_dump(mode="json"))
    for key in _NAMES:
        if (values[key] or "").startswith(("/", "~", ".")):
            values[key] = PRIVATE
    return values


def adopt(values: dict[str, Any], origin: str, notify: Callable[[str], None]) -> Hparams:
    """A server says what the task is. What this machine reads, writes and risks, it doesn't."""
    kept, ignored = _sift(values)
    if ignored:
        notify(f"Note: these hparams from {origin} are ignored: {one_line(', '.join(ignored))}.")
    hparams = parse_hparams(kept, origin)
    for key in _NAMES:
        _require_trusted(key, getattr(hparams, key), origin)
    if allowed := one_line(", ".join(hparams.static_check.allowed)):
        notify(f"Note: {origin} exempts these names from the static check: {allowed}.")
    return hparams.model_copy(update={"docker": _capped(hparams.docker, notify)})


def _sift(values: dict[str, Any], prefix: str = "") -> tuple[dict[str, Any], list[str]]:
    """The public settings, and the names of the others."""
    kept: dict[str, Any] = {}
    others = []
    for name, value in values.items():
        key = prefix + name
        if key in PUBLIC_KEYS:
            kept[name] = _without_places(value) if isinstance(value, dict) else value
        elif isinstance(value, dict) and any(k.startswith(f"{key}.") for k in PUBLIC_KEYS):
            kept[name], inner = _sift(value, f"{key}.")
            others += inner
        else:
            others.append(key)
    return kept, others


def _without_places(config: Any) -> Any:
    """A model's config may say where it was saved, or name a repository of kernels to import."""

    def is_place(value: Any) -> bool:
        return isinstance(value, str) and "/" in value

    if isinstance(config, list):
        return [_without_places(value) for value in config if not is_place(value)]
    if isinstance(config, dict):
        return {
            key: _without_places(value)
            for key, value in config.items()
            if not key.startswith("_") and not is_place(value)
        }
    return config


def _require_trusted(key: str, name: str | None, origin: str) -> None:
    """To look like a hub name is not enough: a repository's own files can name local paths."""
    if name is None or name in (getattr(load_hparams(own), key) for own in ("cpu", "hparams")):
        return
    if name == PRIVATE:
        raise ErrorCode.invalid_hparams(
            f"{origin}: {key} is a path on the validator's host. Ask its operator for a copy, "
            "save /api/benchmark as a file, put the copy's path there and pass that file."
        )
    if name not in os.environ.get("STEPJUDGE_TRUSTED_NAMES", "").replace(",", " ").split():
        raise ErrorCode.invalid_hparams(
            f"{origin}: {key} is {one_line(name, 200)!r}, and a server may not choose what this "
            "machine reads or fetches. If it is a hub repository that you trust, add it to "
            "STEPJUDGE_TRUSTED_NAMES."
        )


def _capped(asked: Resources, notify: Callable[[str], None]) -> Resources:
    most = Resources().model_dump(include=set(_LIMITS))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    most["memory_limit"] = min(most["memory_limit"], memory * 9 // 10)
    if lowered := {key: most[key] for key in _LIMITS if getattr(asked, key) > most[key]}:
        keys = ", ".join(f"docker.{key}" for key in lowered)
        notify(f"Note: these limits are lower on this machine than on the validator: {keys}.")
    return asked.model_copy(update=lowered)
