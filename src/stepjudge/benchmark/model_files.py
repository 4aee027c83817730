"""Gathering a model's config, and its weights if wanted, into the folder that ranks can read."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from stepjudge.benchmark.hub import cached, fetching
from stepjudge.contract.errors import ErrorCode
from stepjudge.hparams.settings import Hparams

_CONFIG = "config.json"
# Safetensors only: other formats are pickles.
_WEIGHTS = ("model*.safetensors", "model.safetensors.index.json")


def _patterns(hparams: Hparams) -> list[str]:
    return [_CONFIG, *(_WEIGHTS if hparams.benchmark_model_init == "pretrained" else ())]


def local_model_files(hparams: Hparams) -> list[Path]:
    folder = Path(hparams.benchmark_model_name or "")
    return _matching(folder, hparams) if folder.is_absolute() else []


def local_model(name: str, hparams: Hparams) -> Path | None:
    """The folder that holds a model's files, unless they have yet to be fetched."""
    if Path(name).is_absolute():
        return Path(name)
    folder, pretrained = cached(name, _CONFIG), hparams.benchmark_model_init == "pretrained"
    return folder if folder and (not pretrained or any(folder.glob(_WEIGHTS[0]))) else None


def gather_model(hparams: Hparams, target: Path) -> None:
    target.mkdir()
    target.chmod(0o755)  # Ranks may run as another user.
    config: dict[str, Any] = {}
    if name := hparams.benchmark_model_name:
        folder = Path(name) if Path(name).is_absolute() else _download(name, hparams)
        try:
            config = dict(json.loads((folder / _CONFIG).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise ErrorCode.model_load_failed(
                f"Can't read {_CONFIG} of the model {name}: {error}"
            ) from None
        weights = [file for file in _matching(folder, hparams) if file.name != _CONFIG]
        if hparams.benchmark_model_init == "pretrained" and not weights:
            raise ErrorCode.model_load_failed(f"The model {name} has no safetensors weights.")
        for file in weights:
            _place(file.resolve(), target / file.name)
    overrides = hparams.benchmark_model_config or {}
    if "num_hidden_layers" in overrides:
        config.pop("layer_types", None)  # It has an entry for each of the original layers.
    (target / _CONFIG).write_text(json.dumps(config | overrides, sort_keys=True))
    (target / _CONFIG).chmod(0o644)


def _matching(folder: Path, hparams: Hparams) -> list[Path]:
    return sorted(file for pattern in _patterns(hparams) for file in folder.glob(pattern))


def _download(name: str, hparams: Hparams) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    with fetching("model", name, ErrorCode.model_load_failed):
        if hparams.benchmark_model_init == "pretrained":
            return Path(snapshot_download(name, allow_patterns=_patterns(hparams)))
        return Path(hf_hub_download(name, _CONFIG)).parent


def _place(source: Path, target: Path) -> None:
    try:
        if source.stat().st_mode & 0o004:
            os.link(source, target)
            return
    except OSError:
        pass  # Another file system, or another owner.
    shutil.copyfile(source, target)
    target.chmod(0o644)
