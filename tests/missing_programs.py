"""Skips the tests that need a program which this machine lacks, with no marker on any of them.

A script on PATH takes each one's place. It fails, and notes that it was run, be it by a test or by
a command, server or worker that the test started. A test that then fails is reported as skipped.
Any other failure stands.
"""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from stepjudge.sandbox.network import tool

_TABLE = Path(__file__).with_name("programs.txt")


def remedies():
    """For each program that can't be used here, what to do."""
    rows = (line.split() for line in _TABLE.read_text().splitlines() if not line.startswith("#"))
    missing = {name: package for name, package in rows if tool(name) == name}
    found = dict.fromkeys(missing, f"install {' '.join(sorted(set(missing.values())))}")
    if "bwrap" not in missing:
        probe = [tool("bwrap"), "--unshare-pid", "--unshare-net", "--ro-bind", "/", "/", "true"]
        if subprocess.run(probe, capture_output=True).returncode:
            found["bwrap"] = "let bwrap make namespaces"
    return found


class MissingPrograms:
    def __init__(self, config, remedies):
        self._remedies = remedies
        self._reason = f"To run these, {', and '.join(dict.fromkeys(remedies.values()))}."
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        self._folder, self._log = Path(folder.name), Path(folder.name, "calls")
        self._log.touch()
        for name in remedies:
            said = shlex.quote(f"{name} can't be used here")
            script = f"#!/bin/sh\necho >>{shlex.quote(str(self._log))}\necho {said} >&2\nexit 127\n"
            (self._folder / name).write_text(script)
            (self._folder / name).chmod(0o755)
        self._before = 0
        self._spoilt = set()
        """Fixtures that ran one of them. A later test may get the same value."""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        if item.get_closest_marker("gpu"):  # The proof of a host takes the host as it is.
            return (yield)
        self._before = self._calls()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", str(self._folder), prepend=os.pathsep)
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef):
        before = self._calls()
        try:
            return (yield)
        finally:
            if self._calls() > before and fixturedef.scope != "function":
                self._spoilt.add(fixturedef.argname)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        if not (report.passed or item.get_closest_marker("gpu")) and self._needs_one(item, report):
            # With one place and one reason, pytest's summary has one line for them all.
            report.outcome, report.longrepr = "skipped", (str(_TABLE), 1, self._reason)
        return report

    def _needs_one(self, item, report):
        # A sandbox has a PATH of its own. Torch names the compiler that it doesn't find there.
        named = any(f"'{name}'" in report.longreprtext for name in self._remedies)
        return named or self._calls() > self._before or self._spoilt & set(item.fixturenames)

    def _calls(self):
        return self._log.stat().st_size


def skip_without_programs(config, find=remedies):
    """CI provides everything, so there a failure stays one."""
    if not os.environ.get("CI") and (found := find()):
        config.pluginmanager.register(MissingPrograms(config, found))
