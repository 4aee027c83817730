"""What the conformance suite's files share."""

from pathlib import Path
from unittest.mock import patch

import pytest

from stepjudge.sandbox.choose import SANDBOXES
from stepjudge.static_check.strategy import Strategy
from tests.support import hparams, judge

KINDS = {kind.name: kind for kind in SANDBOXES}


def cases(names):
    """Docker's cases need an image, and are left to the slow tests."""
    return [pytest.param(n, marks=[pytest.mark.slow] * (n == "docker")) for n in names]


every = pytest.mark.parametrize("sandbox", cases(KINDS), indirect=True)
isolating = pytest.mark.parametrize(
    "sandbox", cases(name for name, kind in KINDS.items() if kind.isolates), indirect=True
)


# Most of these files never come to need a reference, so they are spared its sandbox's imports.
@patch("stepjudge.judge.evaluate.seems_cached", lambda *_: True)
def unscreened(code, sandbox, ranks=1, **changes):
    changes["docker"] = {"num_gpus": ranks, **changes.get("docker", {})}
    return judge(
        code,
        hparams(**changes),
        sandbox=sandbox,
        screen=lambda source, benchmark: Strategy(tp_size=ranks),
    )


def processes_named(name):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            command, _, rest = path.read_text().rpartition(")")
        except OSError:
            continue
        if command.endswith(f"({name}") and rest.split()[0] != "Z":
            found.append(path.parent.name)
    return found
