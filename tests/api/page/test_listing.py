"""Code and diffs: nothing is lost or changed, and the work is bounded."""

import io
import tokenize
from difflib import SequenceMatcher

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepjudge.api.page import listing
from stepjudge.api.page.listing import compare, highlight
from stepjudge.contract.text import plain
from tests.support import STARTERS

LINES = st.lists(st.sampled_from(["a", "b", "c", "", " d"]), min_size=1, max_size=30)


def shown(code):
    return "\n".join("".join(piece.text for piece in line) for line in highlight(code).lines)


def patched(old, diff):
    """The new file's lines: those that the diff numbers, and between them the old ones."""
    new, rest = [], list(old)
    for place, row in enumerate(diff.rows):
        if place == 0 or diff.rows[place - 1].kind == "gap":
            start = next(later.number for later in diff.rows[place:] if later.number)
            while len(new) < start - 1:
                new.append(rest.pop(0))
        if row.kind in ("same", "removed"):
            assert rest.pop(0) == row.text
        if row.number:
            new.append(row.text)
    return new + rest


@given(st.text("'\"\\#\n \tif1x<\x1b\u202e", max_size=40))
def test_colouring_changes_no_text(code):
    assert shown(code) == plain(code.removesuffix("\n"))


def test_strings_and_comments_are_those_of_python():
    code = (STARTERS / "train_pp.py").read_text() + "x = '#\\'' + \"\" # 'if'\n"
    tokens = list(tokenize.generate_tokens(io.StringIO(code).readline))
    pieces = [piece for line in highlight(code).lines for piece in line]
    for kind, number in (("string", tokenize.STRING), ("comment", tokenize.COMMENT)):
        expected = "".join(token.string for token in tokens if token.type == number)
        assert "".join(p.text for p in pieces if p.kind == kind) == expected.replace("\n", "")


@given(LINES, LINES, st.sampled_from([0, 60, 10**6]))
def test_a_diff_turns_the_old_file_into_the_new_at_any_budget(old, new, steps):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(listing, "_MATCHING_STEPS", steps)
        diff = compare(*("\n".join(lines) + "\n" for lines in (old, new)))
    assert patched(old, diff) == new
    assert diff.added - diff.removed == len(new) - len(old)


def test_scattered_changes_to_a_long_file_are_found_exactly():
    old = [f"x{number} = 1" if number % 5 else "" for number in range(2000)]
    new = [line + "0" * (number % 50 == 1) for number, line in enumerate(old)]
    diff = compare("\n".join(old), "\n".join(new))
    assert (diff.added, diff.removed, diff.is_cut) == (40, 40, False)


def test_a_hostile_diff_is_searched_only_so_far(monkeypatch):
    """Unbounded, difflib searches the whole rest again for each of these 10,000 matches."""
    search, searched = SequenceMatcher.find_longest_match, []

    def counted(matcher, start, end, *rest):
        searched.append(end - start)
        assert sum(searched) < 500_000
        return search(matcher, start, end, *rest)

    monkeypatch.setattr(SequenceMatcher, "find_longest_match", counted)
    diff = compare(*("".join(f"{n}\n{mark}{n}\n" for n in range(10_000)) for mark in "ab"))
    assert searched and diff.is_cut and len(diff.rows) == listing.MOST_LINES
    assert diff.added == diff.removed >= 10_000


@pytest.mark.parametrize("unit", ["\n", "1,", "x", "'''\\", " \n", "\x1b"])
def test_only_so_much_of_a_large_file_is_shown(unit):
    code = unit * (500_000 // len(unit))
    found, diff = highlight(code), compare("", code)
    assert found.is_cut and sum(map(len, found.lines)) < 30_000
    assert plain(code).startswith(shown(code))
    assert diff is None if "\n" in unit else diff.is_cut
