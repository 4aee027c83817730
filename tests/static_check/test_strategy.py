import ast
import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepjudge.static_check.scopes import Scopes
from stepjudge.static_check.strategy import Strategy, read_strategy

KEYS = ("dp_size", "tp_size", "pp_size", "cp_size", "ep_size")


def read(text, ranks=4):
    return read_strategy(Scopes(ast.parse(text)), ranks)


def returning(value):
    return f"def get_strategy():\n    return {value}\n"


def test_replicas_are_runs_of_consecutive_ranks():
    strategy = Strategy(dp_size=3, tp_size=2, pp_size=2, cp_size=2, ep_size=2)
    grid = list(itertools.product(range(3), *[range(2)] * 4))
    assert strategy.ranks == len(grid)
    assert [strategy.replica_of(rank) for rank in range(len(grid))] == [dp for dp, *_ in grid]


def test_cp_and_ep_are_shown_only_when_used():
    assert str(Strategy(2, 2)) == "dp 2 × tp 2 × pp 1"
    assert str(Strategy(2, cp_size=2)) == "dp 2 × tp 1 × pp 1 × cp 2"
    assert str(Strategy(ep_size=4)) == "dp 1 × tp 1 × pp 1 × ep 4"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (returning('"ddp"'), Strategy(dp_size=4)),
        (returning('"fsdp"'), Strategy(dp_size=4)),
        (returning('"FSDP"'), Strategy(dp_size=4)),
        (returning('"tp"'), Strategy(tp_size=4)),
        (returning('{"dp_size": 1, "tp_size": 1, "pp_size": 4}'), Strategy(pp_size=4)),
        (returning("dict(dp_size=2, cp_size=2)"), Strategy(dp_size=2, cp_size=2)),
        ('def get_strategy() -> str:\n  "Why."\n  print(1)\n  return "tp"', Strategy(tp_size=4)),
        (returning('"tp"') + "class A:\n  def get_strategy(s): pass", Strategy(tp_size=4)),
        (returning('"tp"') + "def f():\n  get_strategy = 1", Strategy(tp_size=4)),
        ('def get_strategy():\n  def f(): return 1\n  return "tp"', Strategy(tp_size=4)),
    ],
)
def test_declarations(text, expected):
    assert read(text) == expected


def test_one_rank_needs_no_declaration():
    assert read("", ranks=1) == read(returning("{}"), ranks=1) == Strategy()


@pytest.mark.parametrize(
    ("size", "words"),
    [
        ("-1", "a literal integer of at least 1, not -1"),
        ("0", "a literal integer of at least 1, not 0"),
        ("True", "a literal integer, not True"),
        ("STAGES", "a literal integer, not the name STAGES"),
        ("4.0", "a literal integer, not 4.0"),
        ('"4"', 'a literal integer, not the string "4"'),
        ("2 * 2", "a literal integer, not an expression"),
        ("world_size()", "a literal integer, not a call"),
        pytest.param("0x" + "f" * 9000, "at most 4, not an enormous number", id="huge"),
    ],
)
def test_a_bad_size_is_refused_by_name(size, words):
    [finding] = read(returning(f'{{\n"pp_size": {size}}}'))
    assert (finding.code, finding.line, finding.name) == ("invalid_strategy", 3, "pp_size")
    assert finding.reason == f'pp_size must be {words}. Write "pp_size": 4.'


@pytest.mark.parametrize(
    ("sizes", "advice"),
    [
        ("dp_size=TWO, pp_size=TWO", ['Write "dp_size": 2.', 'Write "pp_size": 2.']),
        ("dp_size=2, pp_size=stages()", ['Write "pp_size": 2.']),
        ("dp_size=ONE, pp_size=4 // ONE", ['Write "dp_size": 1.', 'Write "pp_size": 4.']),
        ("dp_size=f(), pp_size=g()", ["Write sizes that multiply to 4."] * 2),
        ("dp_size=4, pp_size=TWO", ["Write sizes that multiply to 4."]),
    ],
)
def test_the_advice_is_a_strategy_that_fits(sizes, advice):
    findings = read("ONE = 1\nTWO = 2\n" + returning(f"dict({sizes})"))
    assert [finding.reason.rpartition(". ")[2] for finding in findings] == advice


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "get_strategy is missing, and the benchmark has 4 ranks"),
        (returning('{"pp_size": 3}'), 2, "dp 1 × tp 1 × pp 3 = 3 ranks, but the benchmark has 4"),
        (returning('{"pp": 4}'), 2, '"pp" is not a strategy key. Did you mean pp_size?'),
        (returning("dict(sp_size=4)"), 2, "are dp_size, tp_size, pp_size, cp_size, ep_size."),
        (returning('{"pp_size": 4, "pp_size": 4}'), 2, "pp_size is given twice"),
        (returning("{KEY: 4}"), 2, "not the name KEY"),
        (returning("{1: 4}"), 2, "not 1"),
        (returning("{**BASE}"), 2, "not a ** expansion"),
        (returning("dict(**BASE)"), 2, "not a ** expansion"),
        (returning('"pp"'), 2, 'not the string "pp"'),
        (returning("LAYOUT"), 2, "not the name LAYOUT"),
        (returning("(2, 2)"), 2, "not a tuple"),
        (returning(""), 1, "returns nothing"),
        (returning('"tp"') * 2, 3, "already defined on line 1"),
        (returning('"tp"') + "get_strategy = other", 3, "already defined on line 1"),
        ('def get_strategy():\n  if a: return "tp"\n  return "ddp"', 3, "more than one return"),
        ('def get_strategy():\n  if a:\n    return "tp"', 3, "inside a block"),
        ("@cache\n" + returning('"tp"'), 2, "plain def"),
        ("async " + returning('"tp"'), 1, "plain def"),
        ('get_strategy = lambda: "tp"', 1, "plain def"),
        ("from layouts import get_strategy", 1, "plain def"),
        ('if a:\n  def get_strategy(): return "tp"', 2, "top level"),
    ],
)
def test_refusals(text, line, words):
    [finding] = read(text)
    assert finding.line == line
    assert words in finding.reason


def test_every_bad_entry_is_reported():
    findings = read(returning('{"dp_size": 0, "zp": 1, "tp_size": 2, "pp_size": N}'))
    assert [finding.name for finding in findings] == ["dp_size", "zp", "pp_size"]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    entries=st.dictionaries(
        st.sampled_from([*KEYS, *KEYS, "sp_size", "DP_SIZE"]),
        st.sampled_from([1, 2, 3] * 6 + [0, -1, True, False, 2.0, "2", None, [2]]),
    ),
    as_call=st.booleans(),
    spare_ranks=st.sampled_from([0, 0, 0, 1]),
)
def test_reading_agrees_with_running(entries, as_call, spare_ranks):
    keywords = ", ".join(f"{key}={size!r}" for key, size in entries.items())
    text = returning(f"dict({keywords})" if as_call else repr(entries))
    names = {}
    exec(text, names)
    declared = names["get_strategy"]()
    bad = {k for k, size in declared.items() if k not in KEYS or type(size) is not int or size < 1}
    ranks = math.prod(size for key, size in declared.items() if key not in bad) + spare_ranks

    result = read(text, ranks)
    if bad or spare_ranks:
        assert {finding.name for finding in result} == (bad or {"get_strategy"})
    else:
        assert vars(result) == dict.fromkeys(KEYS, 1) | declared
