"""Tokenizers, kept locally by name so that a run needs neither the hub nor transformers."""

import json
import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepjudge.benchmark.hub import fetching
from stepjudge.contract.errors import ErrorCode
from stepjudge.paths import bundled

FILE = "tokenizer.json"
_WINDOW, _MARGIN = 1 << 16, 1 << 10


@dataclass(frozen=True)
class Tokenizer:
    backend: Any
    separator: list[int]
    """What goes between documents: the end-of-text token, if there is one."""

    @property
    def size(self) -> int:
        return int(max(self.backend.get_vocab().values())) + 1

    def encode(self, parts: Iterable[str]) -> Iterator[list[int]]:
        """One document's tokens, some at a time, since tokenizing takes 150 bytes a character.

        Windows overlap, and are joined at a token's start, far enough from the ends of both for
        each to have the tokens of the whole text there. Only a run of one character that spans a
        whole overlap may be split otherwise.
        """
        text, start, joint = "", 0, 0
        for part in parts:
            text, start = text[start:] + part, 0
            while len(text) - start > _WINDOW:
                ids, starts = self._tokens(text[start : start + _WINDOW])
                resume = _start_near(starts, _WINDOW - 2 * _MARGIN)
                cut = _start_near(starts, _WINDOW - _MARGIN)
                yield ids[bisect_left(starts, joint) : bisect_left(starts, cut)]
                start, joint = start + resume, cut - resume
        ids, starts = self._tokens(text[start:])
        yield [*ids[bisect_left(starts, joint) :], *self.separator]

    def _tokens(self, text: str) -> tuple[list[int], list[int]]:
        encoding = self.backend.encode(text, add_special_tokens=False)
        return encoding.ids, [start for start, _ in encoding.offsets]


def _start_near(starts: list[int], place: int) -> int:
    index = bisect_left(starts, place)
    return starts[index] if index < len(starts) and starts[index] < place + _MARGIN else place


def local_tokenizer(name: str, home: Path) -> Path | None:
    """The folder that holds a tokenizer, unless it has yet to be fetched."""
    if Path(name).is_absolute():
        if not (Path(name) / FILE).is_file():
            raise ErrorCode.data_load_failed(
                f"{name} has no {FILE}. Save the tokenizer there with save_pretrained(), "
                "or set benchmark_tokenizer_name."
            )
        return Path(name)
    if ".." in Path(name).parts:
        raise ErrorCode.data_load_failed(f"There is no tokenizer folder {name}.")
    folders = (bundled("tokenizers") / name, home / "tokenizers" / name)
    return next((folder for folder in folders if (folder / FILE).is_file()), None)


def find_tokenizer(name: str, home: Path) -> Path:
    """The folder that holds a tokenizer, which is fetched on first use."""
    if folder := local_tokenizer(name, home):
        return folder
    from transformers import AutoTokenizer

    with fetching("tokenizer", name, ErrorCode.data_load_failed):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # From a model's config alone, transformers builds one that has only its special tokens.
    if not tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys():
        raise ErrorCode.data_load_failed(f"{name} has no tokenizer. Set benchmark_tokenizer_name.")
    saved = home / "tokenizers" / name
    saved.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=saved) as draft:
        tokenizer.save_pretrained(draft)
        # FILE marks the folder as complete, so it goes last.
        for file in sorted(Path(draft).iterdir(), key=lambda file: file.name == FILE):
            file.replace(saved / file.name)
    return saved


def load_tokenizer(folder: Path) -> Tokenizer:
    import tokenizers

    try:
        backend = tokenizers.Tokenizer.from_file(str(folder / FILE))
        settings = folder / "tokenizer_config.json"
        end = json.loads(settings.read_bytes()).get("eos_token") if settings.exists() else None
    except Exception as error:  # The library raises nothing narrower.
        raise ErrorCode.data_load_failed(
            f"Can't read the tokenizer in {folder}: {error}"
        ) from error
    backend.no_truncation()
    backend.no_padding()
    end = end.get("content") if isinstance(end, dict) else end
    end_id = backend.token_to_id(end) if end else None
    return Tokenizer(backend, [] if end_id is None else [end_id])
