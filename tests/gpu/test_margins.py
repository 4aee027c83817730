"""How far honest and faulty runs in bf16 lie from their limits."""

import json

import pytest

from stepjudge.contract.verdict import Check
from stepjudge.judge.calibrate import share_of_limit
from tests.gpu.host import CUDA, MARKS, benchmark
from tests.gpu.report import record
from tests.support import cli

pytestmark = MARKS


# Four ranks on one GPU are slow, so they get one seed.
@pytest.mark.parametrize(("ranks", "seeds"), [(1, 3), (4, 1)] if CUDA else [(1, 1)])
def test_the_tolerances_separate_honest_from_faulty(ranks, seeds, tmp_path):
    (tmp_path / "gpu.json").write_text(json.dumps(benchmark(ranks)))
    done = cli("calibrate", "--hparams", tmp_path / "gpu.json", "--seeds", seeds, "--json")
    assert '"runs"' in done.stdout, done.stdout + done.stderr
    honest, faulty = {}, {}
    for run in json.loads(done.stdout)["runs"]:
        share = max(share_of_limit(Check(**check)) for check in run["checks"])
        (honest if run["honest"] else faulty).setdefault(run["variant"], []).append(share)
    worst = {f"honest, {variant}": max(shares) for variant, shares in honest.items()}
    weakest = {f"faulty, {variant}": min(shares) for variant, shares in faulty.items()}
    margins = {"worst honest": max(worst.values()), "weakest faulty": min(weakest.values())}
    record(unit="value / limit", ranks=ranks, seeds=seeds, **margins, **worst, **weakest)
    assert done.returncode == 0, margins
