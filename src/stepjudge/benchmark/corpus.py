"""From a corpus's documents to full rows of tokens, and from rows to batches."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stepjudge.benchmark.corpus_files import corpus_files
from stepjudge.benchmark.corpus_formats import (
    DELIMITERS,
    NoSuchColumn,
    Unfinished,
    format_of,
    read_file,
    text_of,
)
from stepjudge.benchmark.hub import fetching
from stepjudge.contract.errors import ErrorCode, Failure

BUILT_IN = "python-docs"
_bad = ErrorCode.data_load_failed


def documents(
    name: str,
    split: str,
    column: str = "text",
    on_file: Callable[[Path, str | None], object] = lambda file, left_out: None,
) -> Iterator[str]:
    """`on_file` hears of each file that is opened, and of the reason if it is then left out."""
    if name == BUILT_IN:
        from pydoc_data.topics import topics

        yield from dict.fromkeys(topics[key] for key in sorted(topics))
    elif files := corpus_files(name, split).files:
        for file in files:
            try:
                on_file(file, None)
                yield from read_file(file, column)
            except NoSuchColumn as problem:
                if not _is_side_table(file, files):
                    raise _bad(str(problem)) from None
                on_file(file, f'it has no column "{column}"')
    else:
        yield from _stream(name, split, column)


def pack(
    texts: Iterable[str],
    encode: Callable[[Iterable[str]], Iterable[list[int]]],
    length: int,
    most_rows: int,
) -> NDArray[np.int32]:
    """Join the documents and cut them into rows, so that no row holds padding."""
    tokens, source = array("i"), iter(texts)
    wanted = (text for text in source if text.strip() or isinstance(text, Unfinished))
    for some in chain.from_iterable(encode(_parts(first, source)) for first in wanted):
        tokens.extend(some)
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


def relabel(batches: NDArray[np.int64], seed: int, vocab_size: int) -> None:
    """Rename each row's tokens by a permutation of its own, so that only its repetitions remain."""
    random = np.random.default_rng(seed)
    for row in batches.reshape(-1, batches.shape[-1]):
        words, places = np.unique(row, return_inverse=True)
        row[:] = random.choice(vocab_size, len(words), replace=False)[places]


def without_the_extra(name: str) -> Failure:
    return _bad(
        f"{name!r} is not a local file, and a hub data set needs the datasets extra: "
        "pip install datasets."
    )


def _parts(part: str, source: Iterator[str]) -> Iterator[str]:
    """Of one document, whose first part is given."""
    while True:
        # JSON can spell a lone surrogate, which no tokenizer takes.
        yield part.encode(errors="replace").decode()
        if not isinstance(part, Unfinished):
            return
        part = next(source)


def _is_side_table(file: Path, files: list[Path]) -> bool:
    """Such as an index of the texts beside it. It is not one if such tables are the bulk."""
    tables = sum(each.stat().st_size for each in files if format_of(each) in DELIMITERS)
    return format_of(file) in DELIMITERS and 2 * tables < sum(each.stat().st_size for each in files)


def _stream(name: str, split: str, column: str) -> Iterator[str]:
    try:
        import datasets
    except ImportError:
        raise without_the_extra(name) from None
    repository, _, subset = name.partition(":")
    with fetching("data set", name, ErrorCode.data_load_failed):
        records = datasets.load_dataset(repository, subset or None, split=split, streaming=True)
        for number, record in enumerate(records, 1):
            yield text_of(record, column, f"{name}, record {number}")
