"""A judge that ends while bubblewrap is still starting."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from stepjudge.sandbox import network
from stepjudge.sandbox.bubblewrap import BubblewrapSandbox
from stepjudge.sandbox.process_group import ProcessGroup
from tests.support import STEPJUDGE, need, submission, wait_for
from tests.validator.service import alive, benchmark_file, descendants, wait_until_gone

# Bubblewrap forks, reports its child, and only then lets that go on. A full pipe holds it there.
HELD_BUBBLEWRAP = """\
#!{python}
import fcntl, os, pathlib, sys
from stepjudge.protocol import linux

arguments = sys.argv[1:]
if ("--info-fd" in arguments) == {in_the_run}:
    reader, writer = os.pipe2(0)
    os.write(writer, bytes(fcntl.fcntl(writer, linux.F_GETPIPE_SZ)))
    at = arguments.index("--info-fd") + 2 if {in_the_run} else 0
    arguments[at:at] = ["--info-fd", str(writer)]
    pathlib.Path(__file__).with_name("pid").write_text(str(os.getpid()))
os.execv({real!r}, ["bwrap", *arguments])
"""


@pytest.mark.parametrize("in_the_run", [False, True], ids=["probe", "run"])
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_it_leaves_no_process(how, in_the_run, tmp_path):
    need(BubblewrapSandbox("cpu").obstacle())
    names = {"python": sys.executable, "real": network.tool("bwrap"), "in_the_run": in_the_run}
    (tmp_path / "bwrap").write_text(HELD_BUBBLEWRAP.format(**names))
    (tmp_path / "bwrap").chmod(0o755)
    (pid := tmp_path / "pid").touch()
    (file := tmp_path / "train.py").write_text(submission())
    options = ["--hparams", benchmark_file(tmp_path), "--sandbox", "bubblewrap"]
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with subprocess.Popen([*STEPJUDGE, "run", file, *options], env=environment) as judge:
        try:
            [waiting] = wait_for(lambda: pid.read_text() and descendants(pid.read_text()))
            family = descendants(judge.pid)
        finally:
            judge.send_signal(how)
    try:
        assert waiting in family
        wait_until_gone(family, 30)
    finally:
        with suppress(ProcessLookupError):
            if alive(waiting):
                os.kill(waiting, signal.SIGKILL)


def test_a_group_that_is_dropped_is_killed():
    """As it is when a sandbox's start raises, in a daemon that lives on."""
    group = ProcessGroup()
    with subprocess.Popen(["sleep", "60"], process_group=group.id) as member:
        leader = group.id
        del group
        assert member.wait(30) == -signal.SIGKILL
    assert not alive(leader)
