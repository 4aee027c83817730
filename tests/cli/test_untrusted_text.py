"""What a submission wrote reaches the terminal as text, never as an escape or as Rich's markup."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from stepjudge.cli.render.report import print_verdict
from stepjudge.contract.verdict import Check, Verdict
from tests.support import STEPJUDGE, cli, submission

ESCAPES = "\x1b[2J\x1b]0;title\x07\x9b2J\u202e"
SPELT = r"\x1b[2J\x1b]0;title\x07\x9b2J\u202e"
MARKUP = "[blink]:smile:[/nothing]"
NAME, SHOWN_NAME = f"{ESCAPES}[blink]\udcff.py", rf"{SPELT}[blink]\udcff.py"


def on_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm-256color", "COLUMNS": "300"}
    command = [*STEPJUDGE, *map(str, arguments)]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # How a terminal says that its other end has closed.
            while chunk := os.read(ours, 1 << 16):
                shown += chunk
    os.close(ours)
    return shown.decode()


def on_pipe(*arguments):
    done = cli(*arguments, env=os.environ | {"COLUMNS": "300"})
    return done.stdout + done.stderr


def assert_plain(shown, *expected):
    for sequence in ("\x1b[2J", "\x1b]", "\x07", "\x9b", "\u202e", "\x1b[5m", "😄"):
        assert sequence not in shown
    for text in (SHOWN_NAME, *expected):
        assert text in shown


def test_a_files_name_output_and_exception(fresh_home, tmp_path):
    text = ESCAPES + MARKUP
    code = f"print({'printed' + text!a}, flush=True)\nraise ValueError({'raised' + text!a})"
    (tmp_path / NAME).write_text(submission(code))
    expected = [f"output | printed{SPELT}{MARKUP}", f"ValueError: raised{SPELT}{MARKUP}"]

    shown = on_terminal("run", tmp_path / NAME, "--hparams", "tiny", "--num-gpus", 1)
    assert "\x1b[1;31mREJECTED" in shown, "Rich did not take this for a terminal"
    assert_plain(shown, *expected)
    for show in (on_terminal, on_pipe):
        assert_plain(show("history", 1), *expected)
        assert_plain(show("history"))
    assert_plain(on_terminal("check", tmp_path / NAME), "passes")
    assert_plain(json.loads(cli("history", 1, "--json").stdout)["verdict"]["error"], MARKUP)


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize("show", [on_terminal, on_pipe])
def test_a_strategys_keys(command, show, tmp_path):
    key = f"{ESCAPES}{MARKUP}\nACCEPTED"
    (tmp_path / NAME).write_text(submission().replace('"tp"', ascii({key: 4})))
    assert_plain(show(command, tmp_path / NAME), rf"{SPELT}{MARKUP}\nACCEPTED")


def test_the_name_of_a_check_from_another_machine(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    check = Check(name=NAME + MARKUP, value=0, limit=1)
    print_verdict("train.py", Verdict(success=True, seed="0", diagnostics={"checks": [check]}))
    assert_plain(capsys.readouterr().out, MARKUP)
