"""Code and diffs for the page. Whatever a file holds, the work on it is bounded."""

import keyword
import re
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from itertools import accumulate, islice
from typing import NamedTuple

from stepjudge.contract.text import plain

MOST_LINES, MOST_CHARACTERS = 3_000, 120_000
"""What is shown of a file, or of a diff."""
MOST_COMPARED_LINES = 20_000
_MOST_COLOURS = 10_000
_MATCHING_STEPS = 300_000

# Pygments' patterns can take quadratic time. These never go back: an open string just ends.
_TOKEN = re.compile(
    r"(?P<comment>#.*+)"
    r"|(?P<string>(?P<q3>'''|\"\"\")(?:(?!(?P=q3))(?:[^\\]|\\[\s\S]))*+(?P=q3)?"
    r"|(?P<q>['\"])(?:(?!(?P=q))(?:[^\\\n]|\\[\s\S]))*+(?P=q)?)"
    r"|\b(?P<number>\d[\w.]*+)"
    rf"|\b(?P<keyword>{'|'.join(keyword.kwlist)})\b"
)


class Piece(NamedTuple):
    kind: str | None
    text: str


class Listing(NamedTuple):
    lines: list[list[Piece]]
    is_cut: bool


class Row(NamedTuple):
    kind: str
    """same, removed, added or gap."""
    number: int | None
    """In the new file."""
    text: str


class Diff(NamedTuple):
    rows: list[Row]
    added: int
    removed: int
    is_cut: bool


def highlight(code: str) -> Listing:
    code = code.removesuffix("\n")
    shown = "\n".join(code[:MOST_CHARACTERS].split("\n", MOST_LINES)[:MOST_LINES])
    lines: list[list[Piece]] = [[]]
    for kind, text in _pieces(plain(shown)):
        first, *rest = text.split("\n")
        lines[-1].append(Piece(kind, first))
        lines += ([Piece(kind, line)] for line in rest)
    return Listing(lines, len(shown) < len(code))


def _pieces(text: str) -> Iterator[Piece]:
    done = 0
    for token in islice(_TOKEN.finditer(text), _MOST_COLOURS):
        yield Piece(None, text[done : token.start()])
        yield Piece(token.lastgroup, token[0])
        done = token.end()
    yield Piece(None, text[done:])


def compare(old: str, new: str) -> Diff | None:
    """None if either has too many lines."""
    if max(old.count("\n"), new.count("\n")) > MOST_COMPARED_LINES:
        return None
    rows = list(_rows(*(text.removesuffix("\n").split("\n") for text in (old, new))))
    added, removed = (sum(row.kind == kind for row in rows) for kind in ("added", "removed"))
    shown, room = [], MOST_CHARACTERS
    for row in rows[:MOST_LINES]:
        shown.append(row._replace(text=plain(row.text[:room])))
        if (room := room - len(row.text)) < 0:
            break
    return Diff(shown, added, removed, room < 0 or len(shown) < len(rows))


def _rows(old: list[str], new: list[str]) -> Iterator[Row]:
    for number, hunk in enumerate(_Matcher(old, new).get_grouped_opcodes()):
        if number:
            yield Row("gap", None, "")
        for change, start, end, new_start, new_end in hunk:
            if change != "equal":
                yield from (Row("removed", None, line) for line in old[start:end])
            kind = "same" if change == "equal" else "added"
            yield from (Row(kind, at + 1, new[at]) for at in range(new_start, new_end))


class _Matcher(SequenceMatcher[str]):
    """difflib can take cubic time. What this can't afford to search, it reports as replaced."""

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__(None, old, new)
        places = self.b2j  # type: ignore[attr-defined]
        self._steps = [0, *accumulate(1 + len(places.get(line, ())) for line in old)]
        self._left = _MATCHING_STEPS

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        cost = self._steps[-1 if ahi is None else ahi] - self._steps[alo]
        if cost > self._left:
            return Match(alo, blo, 0)
        self._left -= cost
        return super().find_longest_match(alo, ahi, blo, bhi)
