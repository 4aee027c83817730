"""A benchmark's files, made once and tied to its settings by a manifest."""

import hashlib
import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from stepjudge.benchmark import corpus
from stepjudge.benchmark.corpus_files import CorpusFiles, corpus_files
from stepjudge.benchmark.model_files import gather_model, local_model_files
from stepjudge.benchmark.tokenizer import Tokenizer, find_tokenizer, load_tokenizer, local_tokenizer
from stepjudge.contract.errors import ErrorCode
from stepjudge.hparams.settings import Hparams
from stepjudge.paths import write_atomically

_MANIFEST = "manifest.json"
_ROWS = "rows.npy"
_READER = "reader 2"
"""It changes when the same local files would give other rows."""
_NOT_NEEDED = "the files before it had rows enough"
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
    opened: dict[str, str | None] = {}
    """The corpus's files that were opened, each with the reason if it was then left out."""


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
        tokenizer_folder = find_tokenizer(tokenizer_name(hparams), home)
        inputs = _inputs(hparams, tokenizer_folder)
        if manifest := _current(folder, inputs):
            return Assets(folder, manifest)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        gather_model(hparams, folder / "model")
        tokenizer = load_tokenizer(tokenizer_folder)
        opened: dict[Path, str | None] = {}
        np.save(folder / _ROWS, _rows(hparams, tokenizer, opened.__setitem__))
        manifest = Manifest(
            inputs=inputs,
            outputs=_stamps(_outputs(folder)),
            tokenizer_size=tokenizer.size,
            fingerprint=_fingerprint(_outputs(folder)),
            opened={ascii(file): reason for file, reason in opened.items()},
        )
        write_atomically(folder / _MANIFEST, manifest.model_dump_json().encode())
        return Assets(folder, manifest)


def assets_are_ready(hparams: Hparams, home: Path) -> bool:
    """Whether `prepare_assets` would have nothing to do. This fetches and writes nothing."""
    if (tokenizer_folder := local_tokenizer(tokenizer_name(hparams), home)) is None:
        return False
    return _current(_folder(hparams, home), _inputs(hparams, tokenizer_folder)) is not None


def files_used(hparams: Hparams, assets: Assets) -> CorpusFiles:
    """The corpus's files that the rows come from, and why they don't come from the others."""
    found = _corpus_files(hparams)
    reasons = {file: assets.manifest.opened.get(ascii(file), _NOT_NEEDED) for file in found.files}
    left_out = found.left_out | {file: reason for file, reason in reasons.items() if reason}
    return CorpusFiles([file for file in found.files if not reasons[file]], left_out)


def uses_own_tokenizer(hparams: Hparams) -> bool:
    return tokenizer_name(hparams) == hparams.benchmark_model_name


def given_vocab_size(hparams: Hparams) -> int | None:
    config = hparams.benchmark_model_config or {}
    text = config.get("text_config")
    given = (text if isinstance(text, dict) else config).get("vocab_size")
    return given if isinstance(given, int) else None


def vocabulary_notices(hparams: Hparams, assets: Assets) -> list[str]:
    given, needed = given_vocab_size(hparams), assets.manifest.tokenizer_size
    if given is None or given >= needed:
        return []
    return [f"The model's vocab_size grows from {given:,} to the tokenizer's {needed:,}."]


def _corpus_files(hparams: Hparams) -> CorpusFiles:
    return corpus_files(hparams.benchmark_dataset_name, hparams.benchmark_dataset_split)


def _rows(
    hparams: Hparams, tokenizer: Tokenizer, on_file: Callable[[Path, str | None], None]
) -> NDArray[np.int32]:
    name, length = hparams.benchmark_dataset_name, hparams.benchmark_sequence_length
    split, column = hparams.benchmark_dataset_split, hparams.benchmark_dataset_column
    texts = corpus.documents(name, split, column, on_file)
    rows = corpus.pack(texts, tokenizer.encode, length, hparams.benchmark_data_samples)
    if len(rows) < min(hparams.benchmark_batch_size, hparams.benchmark_data_samples):
        raise ErrorCode.data_load_failed(
            f"The corpus {name} packs into {len(rows)} rows of {length} tokens, and one batch "
            f"needs {hparams.benchmark_batch_size}. Use more text or a smaller batch."
        )
    return rows


def tokenizer_name(hparams: Hparams) -> str:
    return hparams.benchmark_tokenizer_name or hparams.benchmark_model_name or ""


def _folder(hparams: Hparams, home: Path) -> Path:
    values = hparams.model_dump(include=_SETTINGS)
    values |= hparams.model_dump(include={"benchmark_dataset_column"}, exclude_defaults=True)
    settings = json.dumps(values, sort_keys=True)
    return home / "assets" / hashlib.sha256(settings.encode()).hexdigest()[:16]


def _inputs(hparams: Hparams, tokenizer_folder: Path) -> list[str]:
    local = _corpus_files(hparams).files
    files = [
        *sorted(tokenizer_folder.glob("tokenizer*.json")),
        *local_model_files(hparams),
        *local,
    ]
    built_in = hparams.benchmark_dataset_name == corpus.BUILT_IN
    return [*_stamps(files), *([sys.version] if built_in else []), *([_READER] if local else [])]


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
