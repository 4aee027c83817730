"""Which files of a folder are its corpus, and why the others are not."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from stepjudge.benchmark.corpus_formats import FORMATS, PLAIN_TEXT, format_of
from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.text import one_line

_ABOUT = re.compile(r"(readme|licen[cs]e|copying|notice|citation|changelog)(\.\w+)?", re.I)
_METADATA = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json"}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_bad = ErrorCode.data_load_failed


@dataclass
class CorpusFiles:
    files: list[Path] = field(default_factory=list)
    left_out: dict[Path, str] = field(default_factory=dict)
    """With the reason for each."""

    def leave_out(self, files: set[Path], reason: str) -> None:
        self.left_out |= {file: reason for file in self.files if file in files}
        self.files = [file for file in self.files if file not in files]


def corpus_files(name: str, split: str) -> CorpusFiles:
    """A local corpus's files. Any other corpus has none."""
    path = Path(name)
    if path.is_absolute() and path.is_dir():
        return _in_folder(path, split)
    if path.is_absolute() and path.is_file():
        return CorpusFiles([path])
    if path.is_absolute() or name.startswith(".") or format_of(path) in FORMATS:
        raise _bad(f"There is no corpus at {name}. A relative path starts at the hparams file.")
    return CorpusFiles()


def _in_folder(folder: Path, split: str) -> CorpusFiles:
    found = CorpusFiles()
    for path, reason in sorted(_walk(folder)):
        if reason:
            found.left_out[path] = reason
        else:
            found.files.append(path)
    # Among notes, a subfolder's README is one more note.
    notes = all(format_of(file) in PLAIN_TEXT for file in found.files)
    about = {f for f in found.files if _describes(f) and (f.parent == folder or not notes)}
    found.leave_out(about, "it describes the data set")
    if not found.files:
        raise _bad(f"The corpus folder {folder} has no {', '.join(FORMATS)} files with data.")
    if (listed := _listed_in_card(folder, found.files, split)) is not None:
        found.leave_out({*found.files} - listed, f"README.md doesn't list it for split {split}")
    else:
        found.leave_out(_of_other_splits(folder, found.files, split), f"it is not of split {split}")
    if not found.files:
        raise _bad(f"{folder} has no file of split {split!r}. Set benchmark_dataset_split.")
    return found


def _walk(folder: Path) -> Iterator[tuple[Path, str | None]]:
    for entry in os.scandir(folder):
        path = Path(entry)
        # Such as macOS's `._a.txt`, which is binary, or Jupyter's checkpoints, which are copies.
        if entry.name.startswith("."):
            yield path, "it is hidden"
        elif entry.is_dir(follow_symlinks=False):
            yield from _walk(path) if os.access(path, os.R_OK) else [(path, "it can't be read")]
        elif not entry.is_file():
            yield path, "it is neither a file nor a link to one"
        else:
            yield path, None if format_of(path) in FORMATS else "its format is not a corpus's"


def _describes(file: Path) -> bool:
    saved_state = file.name == "state.json" and file.with_name("dataset_info.json").exists()
    return saved_state or file.name in _METADATA or bool(_ABOUT.fullmatch(file.name))


def _of_other_splits(folder: Path, files: list[Path], split: str) -> set[Path]:
    """By the words in their paths, as in data/test-00000-of-00001.parquet."""
    wanted, own, others = _SPLITS.get(split, split), set(), set()
    for file in files:
        path = str(file.relative_to(folder)).lower()
        named = {_SPLITS[word] for word in re.findall("[a-z]+", path) if word in _SPLITS}
        if wanted in named or re.search(rf"(?<![a-z]){re.escape(split.lower())}(?![a-z])", path):
            own.add(file)
        elif named:
            others.add(file)
    # With no file for training, a `test.txt` is just a name.
    return others if own or wanted != "train" else set()


def _listed_in_card(folder: Path, files: list[Path], split: str) -> set[Path] | None:
    """The files that a hub data set's card gives to the split, if it lists any."""
    from fsspec.utils import glob_translate
    from huggingface_hub import metadata_load

    card = folder / "README.md"
    try:
        configs = (metadata_load(card) or {})["configs"]
    except Exception:  # A README need not be a card, or even YAML.
        return None
    try:
        chosen = [c for c in configs if c.get("default") or c["config_name"] == "default"]
        if len(chosen := chosen or configs) > 1:
            names = one_line(", ".join(config["config_name"] for config in chosen), 300)
            raise _bad(f"{card} lists several subsets: {names}. Name one's folder as the corpus.")
        if not (patterns := _patterns(chosen[0], split)):
            return None if patterns is None else set()
    except (AttributeError, LookupError, TypeError):
        raise _bad(f"The `configs` of {card} are not in the hub's format.") from None
    listed = re.compile("|".join(glob_translate(each) for each in patterns))
    return {file for file in files if listed.match(str(file.relative_to(folder)))}


def _patterns(config: dict[str, object], split: str) -> list[str] | None:
    def as_list(value: object) -> list[object]:
        return value if isinstance(value, list) else [value]

    if "data_files" not in config:
        return None
    patterns = []
    for entry in as_list(config["data_files"]):
        files = entry if isinstance(entry, dict) else {"split": "train", "path": entry}
        if files["split"] == split:
            patterns += as_list(files["path"])
    return [str(Path(str(config.get("data_dir", "")), str(each))) for each in patterns]
