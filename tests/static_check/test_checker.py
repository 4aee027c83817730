"""The static check in a process of its own."""

import ast
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepjudge.contract.errors import HostError, SubmissionError
from stepjudge.contract.source import Source
from stepjudge.static_check import checker, syntax
from stepjudge.static_check.check import static_check
from stepjudge.static_check.checker import check_apart
from stepjudge.static_check.tree_hash import tree_hash
from tests.support import hparams, wait_for
from tests.validator.scripted import code
from tests.validator.service import descendants

RULES = hparams(docker={"num_gpus": 1}, static_check={"forbidden": ["math"], "allowed": ["mmap"]})
GOOD = Source("é.py", "import mmap\n" + code("é\n"))


def chains(count):
    """Far cheaper to compile than to check."""
    return Source("slow.py", code(1) + "if 0:\n" + f" a{'.b' * 400}\n" * count)


SLOW = chains(1000)


def outcome(check, source):
    with pytest.raises(SubmissionError) as caught:
        check(source, RULES)
    return caught.value.code, caught.value.message, caught.value.details


def test_it_says_what_the_check_says_here_and_parses_nothing_here(monkeypatch):
    bad = [Source("a.py", text) for text in ("def (", "import math, socket\n" + code(1), "x = 1")]
    expected = (static_check(GOOD, RULES), tree_hash(GOOD)), [outcome(static_check, s) for s in bad]
    with monkeypatch.context() as patch:
        patch.delattr(ast, "parse")
        found = check_apart(GOOD, RULES), [outcome(check_apart, source) for source in bad]
    assert found == expected


def test_a_file_that_compiles_in_time_is_cut_off_when_its_check_is_slow(monkeypatch):
    monkeypatch.setattr(syntax, "COMPILE_CPU_SECONDS", 1)
    error_code, message, _ = outcome(check_apart, SLOW)
    assert error_code == "syntax_error" and "too complex to check in 1 CPU seconds" in message
    assert check_apart(GOOD, RULES).tree_hash == tree_hash(GOOD)


def test_a_file_that_compiles_in_the_memory_is_cut_off_when_its_check_swells(monkeypatch):
    monkeypatch.setattr(syntax, "COMPILE_CPU_SECONDS", 600)
    monkeypatch.setattr(syntax, "COMPILE_MEMORY_BYTES", 130 << 20)
    syntax._try_compiling(wide := chains(600))
    error_code, message, _ = outcome(check_apart, wide)
    assert error_code == "syntax_error" and "too complex" in message


@pytest.mark.parametrize("victim", ["checker", "fork"])
def test_a_kill_from_outside_is_not_the_files_fault(victim):
    check_apart(GOOD, RULES)
    process = checker._idle.queue[-1]
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(check_apart, SLOW, RULES)
        fork = wait_for(lambda: descendants(process.pid))[0]
        if victim == "checker":
            process.kill()
        os.kill(fork, signal.SIGKILL)
        with pytest.raises(HostError) as caught:
            asked.result()
    assert caught.value.code == "check_failed"
    assert check_apart(GOOD, RULES).strategy.dp_size == 1


def test_a_checker_that_died_while_idle_is_replaced():
    check_apart(GOOD, RULES)
    (process := checker._idle.queue[-1]).kill()
    process.wait()
    assert check_apart(GOOD, RULES).strategy.dp_size == 1


def test_a_missing_interpreter_is_the_hosts_fault_and_its_path_is_not_told(monkeypatch, tmp_path):
    checker._end_idle()
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(HostError) as caught:
        check_apart(GOOD, RULES)
    assert str(tmp_path) not in caught.value.message
