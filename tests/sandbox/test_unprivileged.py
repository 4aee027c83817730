"""Bubblewrap is set up one way for root and another for everyone else. As root, try the other."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from stepjudge.sandbox import network
from tests.support import ROOT

CASES = "bubblewrap and (reach or privileges or shaped or heap or processes or timeout or killed)"
ISOLATED = "bubblewrap and (nothing or change or every_way or killed or together and files)"


def passable(folders):
    """Bubblewrap options for a private view in which anyone can walk to these folders."""
    options, hidden = [], set()
    for folder in folders:
        closed = [parent for parent in folder.parents if not parent.stat().st_mode & 0o001]
        if closed:
            options += ["--tmpfs", closed[-1]] * (closed[-1] not in hidden)
            hidden.add(closed[-1])
            options += [part for parent in folder.parents[-2::-1] for part in ("--dir", parent)]
            options += ["--ro-bind", folder, folder]
    return options


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "cases", "count"),
    [("conformance", CASES, 7), ("isolated_link", ISOLATED, 5)],
    ids=["shared", "isolated"],
)
def test_the_promises_hold_for_an_ordinary_user(file, cases, count):
    if os.geteuid() != 0:
        pytest.skip("the conformance suite has already run as an ordinary user")
    folders = [Path(sys.base_prefix), ROOT, Path(sys.prefix)]
    view = ["bwrap", "--dev-bind", "/", "/", "--cap-add", "ALL", *passable(folders)]
    user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=-all"]
    suite = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", cases]
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        os.chown(scratch, 65534, 65534)
        done = subprocess.run(
            [*view, *user, *suite, ROOT / f"tests/sandbox/test_{file}.py"],
            env={"PATH": network.SYSTEM_PATH, "HOME": scratch, "TMPDIR": scratch, "CI": "true"},
            cwd=scratch,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    assert f"{count} passed" in done.stdout
