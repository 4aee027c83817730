"""What `make setup` installs, and what becomes of the tests where it can't."""

import os
import re
import shutil
import sys

import pytest

from tests.support import ROOT, cli

CONFTEST = """
from tests.missing_programs import skip_without_programs

def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: a part of the proof")
    skip_without_programs(config, lambda: {"absent-tool": "install absent-package"})
"""
TESTS = """
import subprocess, pytest

def works():
    return subprocess.run(["sh", "-c", "sh -c absent-tool"]).returncode == 0

@pytest.fixture(scope="module")
def shared():
    return works()

def test_in_a_grandchild(): assert works()
def test_first_with_a_fixture(shared): assert shared
def test_second_with_it(shared): assert shared
def test_in_a_sandbox(): subprocess.run(["absent-tool"], env={})
def test_that_can_do_without(): assert not works()
def test_that_is_broken(): assert 1 == 2
@pytest.mark.gpu
def test_of_the_proof(): assert works()
"""


@pytest.mark.parametrize("ci", ["", "true"], ids=["at home", "in CI"])
def test_only_what_needs_a_missing_program_is_skipped_and_never_in_ci(tmp_path, ci):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_some.py").write_text(TESTS)
    path = os.pathsep.join(map(str, [ROOT, ROOT / "src"]))
    environment = os.environ | {"CI": ci, "PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    said = cli("-m", "pytest", "-ra", program=sys.executable, cwd=tmp_path, env=environment).stdout
    if ci:
        assert "6 failed, 1 passed in" in said
    else:
        assert re.findall(r"^FAILED \S+::(\w+)", said, re.M) == [
            "test_that_is_broken",
            "test_of_the_proof",
        ]
        (line,) = (line for line in said.splitlines() if "install absent-package" in line)
        assert line.startswith("SKIPPED [4]")


@pytest.fixture
def install(tmp_path):
    """Runs the real script on a table of its own, with scripts in the places of apt and sudo."""
    for folder in (".ci", "tests", "bin"):
        (tmp_path / folder).mkdir()
    shutil.copy(ROOT / ".ci/install", tmp_path / ".ci")

    def run(table, status=0):
        (tmp_path / "tests/programs.txt").write_text(f"# A comment.\n{table}")
        apt = f'echo "$@" >>{tmp_path}/calls; [ "$2" != install ] || exit {status}'
        for name, script in {"apt-get": apt, "sudo": '[ "$1" = -n ] && shift && "$@"'}.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / "bin" / name).chmod(0o755)
        (tmp_path / "calls").write_text("")
        environment = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
        done = cli(program=tmp_path / ".ci/install", env=environment)
        return done, (tmp_path / "calls").read_text().splitlines()

    return run


def test_only_missing_packages_are_installed(install):
    done, calls = install("sh dash\n")
    assert (done.returncode, done.stdout, calls) == (0, "", [])
    done, calls = install("sh dash\nabsent-a one\nabsent-b one\nabsent-c two\n")
    assert (done.returncode, calls[-1]) == (0, "-qq install -y --no-install-recommends one two")


def test_a_failed_install_names_the_packages(install):
    done, _ = install("absent-a one\n", status=100)
    assert done.returncode == 1
    assert done.stderr == "These system packages could not be installed: one.\n"
