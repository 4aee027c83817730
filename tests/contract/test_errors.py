import ast
import re

import pytest

from stepjudge.contract.errors import (
    ConfigError,
    ErrorCode,
    Failure,
    HostError,
    Kind,
    SubmissionError,
)
from stepjudge.contract.verdict import Verdict
from stepjudge.paths import PACKAGE
from stepjudge.validator.scoring import rejects
from tests.support import ROOT


@pytest.mark.parametrize(
    ("code", "exception", "exit_code", "rejected"),
    [
        (ErrorCode.weight_mismatch, SubmissionError, 1, True),
        (ErrorCode.insufficient_mfu, SubmissionError, 1, True),
        (ErrorCode.deadlock, SubmissionError, 1, False),
        (ErrorCode.no_gpu, ConfigError, 2, False),
        (ErrorCode.gpu_busy, HostError, 3, False),
        (ErrorCode.host_lost, HostError, 3, False),
    ],
)
def test_a_code_decides_the_exception_the_exit_and_the_rejection(
    code, exception, exit_code, rejected
):
    failure = code("It failed.", rank=2)
    verdict = Verdict.model_validate_json(Verdict().failed(failure).model_dump_json())
    assert (type(failure), str(failure)) == (exception, "It failed.")
    assert (verdict.error_code, verdict.diagnostics.rank) == (code.name, 2)
    assert (verdict.exit_code, rejects(verdict)) == (exit_code, rejected)


def test_a_code_that_this_release_does_not_know_rejects_nothing():
    assert not rejects(Verdict(error_code="from_a_later_release", fault="submission"))


def test_the_source_spells_no_code_as_text():
    exceptions = {kind.__name__ for kind in (Failure, *Failure.__subclasses__())}
    assert not [
        f"{file.name}:{node.lineno}"
        for file in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in exceptions
        if isinstance(node.args[0], ast.Constant)
    ]


def test_the_manual_gives_each_code_of_a_run_its_owners_exit_code():
    table = (ROOT / "docs/miners.md").read_text().partition("| Exit |")[2]
    listed = {}
    for exit_code, codes in re.findall(r"^\| (\d?) ?\|[^|]*\|(.*)", table, re.MULTILINE):
        current = int(exit_code or max(listed.values(), default=1))
        listed |= dict.fromkeys(re.findall(r"`(\w+)`", codes), current)
    assert listed == {name: ErrorCode[name].kind.owner.exit_code for name in listed}
    assert {code for code in ErrorCode if code.kind is Kind.CRASH} <= set(listed)
