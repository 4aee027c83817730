import pytest

from stepjudge.contract.errors import ConfigError, SubmissionError
from stepjudge.contract.source import Source
from stepjudge.static_check.tree_hash import tree_hash
from stepjudge.store.models import Code, Submission
from stepjudge.validator.intake import receive
from tests.validator.scripted import code, wrong


def refusal(competition, *arguments):
    with pytest.raises(SubmissionError) as caught:
        competition.submit(*arguments)
    return caught.value


def test_a_duplicate_is_refused_from_anyone_and_named_only_to_its_miner(competition):
    identity = competition.submit("ada", code(1))
    own = refusal(competition, "ada", code(1))
    assert (own.code, own.details["submission_id"]) == ("duplicate", identity)
    other = refusal(competition, "bob", "# Mine.\n\n" + code(1).replace("= 1", "=  (0x1)"))
    assert other.code == "duplicate"
    assert identity not in f"{other.message}{other.details}"
    assert [(row.sha256, row.text) for row in competition.rows(Code)] == [
        (Source("", code(1)).sha256, code(1))
    ]


def test_a_miner_waits_between_submissions_even_after_a_rejection(competition):
    competition.open(min_blocks_between_commits=360)
    competition.enter("ada", wrong())
    competition.pass_time(3000)
    early = refusal(competition, "ada")
    assert early.code == "too_soon" and "UTC" in early.message
    assert 0 < early.details["retry_after_seconds"] <= 360 * 12 - 3000
    competition.submit("bob")
    competition.pass_time(early.details["retry_after_seconds"])
    assert competition.view(competition.submit("ada")).queue_position == 2


def test_the_static_check_answers_at_once_by_the_seasons_rules_and_costs_no_wait(competition):
    competition.open(min_blocks_between_commits=360, static_check={"forbidden": ["math"]})
    assert refusal(competition, "ada", "import math\n" + code(1)).code == "policy_violation"
    assert refusal(competition, "ada", "def (").code == "syntax_error"
    assert competition.rows(Submission) == competition.rows(Code) == []
    assert competition.view(competition.submit("ada")).status == "pending"


def test_nothing_is_received_before_a_daemon_has_opened_a_season(store):
    with pytest.raises(ConfigError, match="hasn't opened"):
        receive(store, 1, Source("train.py", code(1)))


def test_different_programs_have_different_trees():
    programs = [
        *(f"x = {value}" for value in ("0", "False", "None", "0.0", "''", "b''", "'0x0'", "...")),
        *("x[1:]", "x[:1]", "x[::1]", "{**a, b: c}", "{a: b, **c}", "a - b", "b - a"),
        *("if a:\n b\n c", "if a:\n b\nc", "if a:\n b\nelse:\n c", "x = 0x" + "f" * 10_000),
    ]
    assert len({tree_hash(Source("", text)) for text in programs}) == len(programs)
