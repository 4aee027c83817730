"""From a corpus's documents to full rows of tokens, and from rows to batches."""

import io
import json
from array import array
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stepjudge.benchmark.hub import fetching
from stepjudge.contract.errors import ErrorCode

BUILT_IN = "python-docs"
_SUFFIXES = (".txt", ".text", ".md", ".json", ".jsonl", ".ndjson")
_TEXT_BLOCK = 1 << 20
_bad = ErrorCode.data_load_failed


def corpus_files(name: str) -> list[Path]:
    """A local corpus's files. Any other corpus has none."""
    path = Path(name)
    if path.is_absolute() and path.is_dir():
        files = sorted(
            file
            for file in path.rglob("*")
            if file.suffix.lower() in _SUFFIXES and file.is_file() and not _hidden(file, path)
        )
        if not files:
            raise _bad(f"The corpus folder {name} has no {', '.join(_SUFFIXES)} files.")
        return files
    if path.is_absolute() and path.is_file():
        return [path]
    if path.is_absolute() or name.startswith(".") or path.suffix.lower() in _SUFFIXES:
        raise _bad(f"There is no corpus at {name}. A relative path starts at the hparams file.")
    return []


def documents(name: str, split: str) -> Iterator[str]:
    if name == BUILT_IN:
        from pydoc_data.topics import topics

        yield from dict.fromkeys(topics[key] for key in sorted(topics))
    elif files := corpus_files(name):
        for file in files:
            yield from _read(file)
    else:
        yield from _stream(name, split)


def pack(
    texts: Iterable[str], encode: Callable[[str], list[int]], length: int, most_rows: int
) -> NDArray[np.int32]:
    """Join the documents and cut them into rows, so that no row holds padding."""
    tokens = array("i")
    for text in texts:
        if text.strip():
            # JSON can spell a lone surrogate, which no tokenizer takes.
            tokens.extend(encode(text.encode(errors="replace").decode()))
        if len(tokens) >= length * most_rows:
            break
    rows = min(len(tokens) // length, most_rows)
    return np.array(tokens[: rows * length], np.int32).reshape(rows, length)


def draw_batches(
    rows: NDArray[np.int32], seed: int, replicas: int, steps: int, batch_size: int
) -> NDArray[np.int64]:
    """[replicas, steps, batch, seq]. No row repeats within a step, or before the corpus ends."""
    per_step = replicas * batch_size
    if len(rows) < per_step:
        raise _bad(
            f"The corpus packs into {len(rows)} rows, and one step of {replicas} replicas needs "
            f"{per_step}. Use more text, more benchmark_data_samples or a smaller batch."
        )
    random = np.random.default_rng(seed)
    per_pass = len(rows) // per_step * per_step
    passes = -(-steps * per_step // per_pass)
    order = np.concatenate([random.permutation(len(rows))[:per_pass] for _ in range(passes)])
    chosen = order[: steps * per_step].reshape(steps, replicas, batch_size).swapaxes(0, 1)
    return np.ascontiguousarray(rows[chosen], np.int64)


def _hidden(file: Path, folder: Path) -> bool:
    """Such as macOS's `._a.txt`, which is binary, or Jupyter's checkpoints, which are copies."""
    return any(part.startswith(".") for part in file.relative_to(folder).parts)


def _read(path: Path) -> Iterator[str]:
    try:
        with path.open("rb") as data:  # Given three bytes, json goes by a BOM alone.
            file = io.TextIOWrapper(data, json.detect_encoding(data.peek()[:3]))
            if path.suffix.lower() in (".jsonl", ".ndjson"):
                yield from _json_lines(file, path)
            elif path.suffix.lower() == ".json":
                yield from _json(file.read(), path)
            else:
                while lines := file.readlines(_TEXT_BLOCK):
                    if "\0" in (text := "".join(lines)):
                        raise _bad(f"{path} is binary, or UTF-16 with no BOM. Save it as UTF-8.")
                    yield text
    except UnicodeError:
        raise _bad(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (RecursionError, ValueError) as error:
        raise _bad(f"{path} has JSON that is too deep or too large to read: {error}") from None
    except OSError as error:
        raise _bad(f"Can't read the corpus {path}: {error.strerror}.") from None


def _json(text: str, path: Path) -> Iterator[str]:
    try:
        records = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise _bad(f"{path}:{error.lineno}: not valid JSON: {error.msg}.") from None
        yield from _json_lines(text.split("\n"), path)  # JSON Lines are often named .json.
        return
    for number, record in enumerate(records if isinstance(records, list) else [records], 1):
        yield _text_of(record, f"{path}, item {number}")


def _json_lines(lines: Iterable[str], path: Path) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield _text_of(json.loads(line), f"{path}:{number}")
            except json.JSONDecodeError as error:
                raise _bad(f"{path}:{number}: not valid JSON: {error.msg}.") from None


def _stream(name: str, split: str) -> Iterator[str]:
    try:
        import datasets
    except ImportError:
        raise _bad(
            f"{name!r} is not a local file, and a hub data set needs the datasets extra: "
            "pip install datasets."
        ) from None
    repository, _, subset = name.partition(":")
    with fetching("data set", name, ErrorCode.data_load_failed):
        records = datasets.load_dataset(repository, subset or None, split=split, streaming=True)
        for number, record in enumerate(records, 1):
            yield _text_of(record, f"{name}, record {number}")


def _text_of(record: object, where: str) -> str:
    text = record["text"] if isinstance(record, dict) and "text" in record else record
    if text is None:  # How a table's export spells an empty cell.
        return ""
    if not isinstance(text, str):
        raise _bad(f'{where}: expected a string, or an object with a string under "text".')
    return text
