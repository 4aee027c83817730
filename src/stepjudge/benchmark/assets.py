"""A benchmark's files, made once and tied to its settings by a manifest."""

import hashlib
import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from stepjudge.benchmark import corpus
from stepjudge.benchmark.model_files import gather_model, local_model_files
from stepjudge.benchmark.tokenizer import find_tokenizer, load_tokenizer, local_tokenizer
from stepjudge.hparams.settings import Hparams
from stepjudge.paths import write_atomically

_MANIFEST = "manifest.json"
_ROWS = "rows.npy"
_SETTINGS = {
    "benchmark_model_name",
    "benchmark_model_config",
    "benchmark_model_init",
    "benchmark_tokenizer_name",
    "benchmark_dataset_name",
    "benchmark_dataset_split",
    "benchmark_data_samples",
    "benchmark_sequence_length",
}


class Manifest(BaseModel):
    inputs: list[str]
    """Size and time of change of every file that the assets were made from."""
    outputs: list[str]
    """The same for the assets themselves."""
    tokenizer_size: int
    fingerprint: str
    """A hash of the assets' contents, the same on every host."""


@dataclass(frozen=True)
class Assets:
    folder: Path
    manifest: Manifest

    @property
    def model(self) -> Path:
        """The only part that a sandbox sees."""
        return self.folder / "model"

    def rows(self) -> NDArray[np.int32]:
        rows: NDArray[np.int32] = np.load(self.folder / _ROWS, mmap_mode="r")
        return rows


def prepare_assets(hparams: Hparams, home: Path) -> Assets:
    """Return the benchmark's assets, making them anew if they are absent, partial or outdated."""
    folder = _folder(hparams, home)
    with FileLock(home / "assets" / "lock"):
        tokenizer_folder = find_tokenizer(_tokenizer_name(hparams), home)
        inputs = _inputs(hparams, tokenizer_folder)
        if manifest := _current(folder, inputs):
            return Assets(folder, manifest)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        gather_model(hparams, folder / "model")
        tokenizer = load_tokenizer(tokenizer_folder)
        rows = corpus.pack(
            corpus.documents(hparams.benchmark_dataset_name, hparams.benchmark_dataset_split),
            tokenizer.encode,
            hparams.benchmark_sequence_length,
            hparams.benchmark_data_samples,
        )
        np.save(folder / _ROWS, rows)
        manifest = Manifest(
            inputs=inputs,
            outputs=_stamps(_outputs(folder)),
            tokenizer_size=tokenizer.size,
            fingerprint=_fingerprint(_outputs(folder)),
        )
        write_atomically(folder / _MANIFEST, manifest.model_dump_json().encode())
        return Assets(folder, manifest)


def assets_are_ready(hparams: Hparams, home: Path) -> bool:
    """Whether `prepare_assets` would have nothing to do. This fetches and writes nothing."""
    if (tokenizer_folder := local_tokenizer(_tokenizer_name(hparams), home)) is None:
        return False
    return _current(_folder(hparams, home), _inputs(hparams, tokenizer_folder)) is not None


def uses_own_tokenizer(hparams: Hparams) -> bool:
    return _tokenizer_name(hparams) == hparams.benchmark_model_name


def _tokenizer_name(hparams: Hparams) -> str:
    return hparams.benchmark_tokenizer_name or hparams.benchmark_model_name or ""


def _folder(hparams: Hparams, home: Path) -> Path:
    settings = json.dumps(hparams.model_dump(include=_SETTINGS), sort_keys=True)
    return home / "assets" / hashlib.sha256(settings.encode()).hexdigest()[:16]


def _inputs(hparams: Hparams, tokenizer_folder: Path) -> list[str]:
    files = [
        *sorted(tokenizer_folder.glob("tokenizer*.json")),
        *local_model_files(hparams),
        *corpus.corpus_files(hparams.benchmark_dataset_name),
    ]
    built_in = hparams.benchmark_dataset_name == corpus.BUILT_IN
    return [*_stamps(files), *([sys.version] if built_in else [])]


def _current(folder: Path, inputs: list[str]) -> Manifest | None:
    try:
        manifest = Manifest.model_validate_json((folder / _MANIFEST).read_bytes())
        fresh = manifest.inputs == inputs and manifest.outputs == _stamps(_outputs(folder))
    except (OSError, ValidationError):
        return None
    return manifest if fresh else None


def _outputs(folder: Path) -> list[Path]:
    return [folder / _ROWS, *sorted((folder / "model").iterdir())]


def _stamps(files: list[Path]) -> list[str]:
    return [f"{file!a} {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files]


def _fingerprint(files: list[Path]) -> str:
    total = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()
