"""The documents in one file of a corpus. Every format is streamed."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn, TextIO

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.text import one_line

PLAIN_TEXT = (".txt", ".text", ".md")
DELIMITERS = {".csv": ",", ".tsv": "\t"}
_JSON_LINES = (".jsonl", ".ndjson")
_COLUMNAR = (".parquet", ".pq", ".arrow", ".feather")
FORMATS = (*PLAIN_TEXT, ".json", *_JSON_LINES, *DELIMITERS, *_COLUMNAR)
_TEXT_BLOCK = 1 << 20
_RECORDS = 64
_LFS_POINTER = b"version https://git-lfs"
_SPACE = re.compile(r"[ \t\n\r]*")
_bad = ErrorCode.data_load_failed


class Unfinished(str):
    """A part of a document that goes on in the next text."""


class NoSuchColumn(Exception):
    pass


def _open_zstd(path: Path) -> Any:
    import pyarrow

    return io.BufferedReader(pyarrow.input_stream(path, "zstd"))


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
    ".zstd": _open_zstd,
}


def format_of(path: Path) -> str:
    """Its suffix, under any compression's."""
    inner = Path(path.stem) if path.suffix.lower() in _OPENERS else path
    return inner.suffix.lower()


def read_file(path: Path, column: str) -> Iterator[str]:
    try:
        with path.open("rb") as raw:
            if raw.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise _bad(f"{path} is only a Git LFS pointer. Run `git lfs pull` in its folder.")
        if format_of(path) in _COLUMNAR:
            yield from _columnar(path, column)
        else:
            yield from _textual(path, column)
    except UnicodeError:
        raise _bad(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (RecursionError, ValueError) as error:
        raise _bad(f"{path} has JSON that is too deep or too large to read: {error}") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or error
        raise _bad(f"Can't read the corpus {path}: {reason}.") from None


def text_of(record: object, column: str, where: str) -> str:
    if isinstance(record, dict) and column not in record:
        raise _bad(f'{where}: expected a string under "{column}". {_advice(list(record))}')
    text = record[column] if isinstance(record, dict) else record
    if text is None:  # How a table's export spells an empty cell.
        return ""
    if not isinstance(text, str):
        raise _bad(f'{where}: expected a string, or an object with a string under "{column}".')
    return text


def _advice(columns: Sequence[str]) -> str:
    names = one_line(", ".join(map(repr, columns)), 300) or "none"
    return f"Set benchmark_dataset_column to one of its columns: {names}."


def _require(column: str, columns: Sequence[str], path: Path) -> None:
    if column not in columns:
        raise NoSuchColumn(f'{path} has no column "{column}". {_advice(columns)}')


def _textual(path: Path, column: str) -> Iterator[str]:
    kind, opener = format_of(path), _OPENERS.get(path.suffix.lower())
    with opener(path) if opener else path.open("rb") as data:
        # Given three bytes, json goes by a BOM alone.
        file = io.TextIOWrapper(data, json.detect_encoding(data.peek(3)[:3]))
        if kind in _JSON_LINES:
            yield from _json_lines(file, column, path)
        elif kind == ".json":
            yield from _JsonValues(file, path).texts(column)
        elif kind in DELIMITERS:
            yield from _delimited(file, column, path)
        else:
            yield from _plain(file, path)


def _plain(file: TextIO, path: Path) -> Iterator[str]:
    """A document ends with the first line that ends after a block."""
    text = file.read(_TEXT_BLOCK)
    while text:
        rest = file.readline(_TEXT_BLOCK)
        if "\0" in text or "\0" in rest:
            raise _bad(f"{path} is binary, or UTF-16 with no BOM. Save it as UTF-8.")
        if rest and not rest.endswith("\n") and len(rest) == _TEXT_BLOCK:
            yield Unfinished(text)
            text = rest
        else:
            yield text + rest
            text = file.read(_TEXT_BLOCK)


def _json_lines(lines: Iterable[str], column: str, path: Path) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield text_of(json.loads(line), column, f"{path}:{number}")
            except json.JSONDecodeError as error:
                raise _bad(f"{path}:{number}: not valid JSON: {error.msg}.") from None


class _JsonValues:
    """A list's items, one at a time. JSON Lines are often named .json, and have no list."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file, self._path = file, path
        self._text, self._at, self._lines_before = "", 0, 0

    def texts(self, column: str) -> Iterator[str]:
        listed, number = self._take("["), 0
        while not (self._take("]") if listed else not self._next_mark()):
            if listed and number and not self._take(","):
                self._refuse("Expecting ',' delimiter", self._at)
            number += 1
            yield text_of(self._value(), column, f"{self._path}, item {number}")
        if self._next_mark():
            self._refuse("Extra data", self._at)

    def _value(self) -> object:
        self._next_mark()
        while True:
            try:
                value, self._at = json.JSONDecoder().raw_decode(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                if not self._read_more():
                    self._refuse(error.msg, error.pos)

    def _take(self, mark: str) -> bool:
        found = self._next_mark() == mark
        self._at += found
        return found

    def _next_mark(self) -> str:
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _read_more(self) -> bool:
        if more := self._file.read(max(_TEXT_BLOCK, len(self._text) - self._at)):
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _refuse(self, problem: str, at: int) -> NoReturn:
        line = self._lines_before + self._text.count("\n", 0, at) + 1
        raise _bad(f"{self._path}:{line}: not valid JSON: {problem}.") from None


def _delimited(file: TextIO, column: str, path: Path) -> Iterator[str]:
    csv.field_size_limit(sys.maxsize)
    reader = csv.reader(file, delimiter=DELIMITERS[format_of(path)], strict=True)
    rows = (row for row in reader if "".join(row).strip())
    try:
        if not (header := [name.strip() for name in next(rows, [])]):
            return
        _require(column, header, path)
        for row in rows:
            if len(row) != len(header):
                raise csv.Error(f"the header has {len(header)} fields, and this row {len(row)}")
            yield row[header.index(column)]
    except csv.Error as error:
        advice = 'Put a field in quotes if it has a delimiter, a line break or a ", doubled.'
        raise _bad(f"{path}:{reader.line_num}: {error}. {advice}") from None


def _columnar(path: Path, column: str) -> Iterator[str]:
    import pyarrow

    try:
        for batch in _record_batches(path, column):
            _require(column, batch.schema.names, path)
            for first in range(0, len(batch), _RECORDS):
                for value in batch[column][first : first + _RECORDS].to_pylist():
                    yield text_of({column: value}, column, str(path))
    except pyarrow.ArrowException as error:
        raise _bad(f"Can't read the corpus {path}: {one_line(str(error), 300)}") from None


def _record_batches(path: Path, column: str) -> Iterator[Any]:
    import pyarrow.parquet

    if format_of(path) in (".parquet", ".pq"):
        with pyarrow.parquet.ParquetFile(path, buffer_size=_TEXT_BLOCK, pre_buffer=False) as file:
            _require(column, file.schema_arrow.names, path)
            yield from file.iter_batches(_RECORDS, columns=[column], use_threads=False)
        return
    with pyarrow.memory_map(str(path)) as data:
        if data.read_at(min(6, data.size()), 0) == b"ARROW1":
            file = pyarrow.ipc.open_file(data)
            yield from map(file.get_batch, range(file.num_record_batches))
        else:  # `datasets` saves Arrow's stream format under the same suffix.
            yield from pyarrow.ipc.open_stream(data)
