"""`stepjudge calibrate` on benchmarks that can be judged, and on ones that can't."""

import json
import re

import pytest

from tests.submissions.corpus import CASES, one_core
from tests.support import cli, hparams, judge, settings

CHECKS = ["update", "steps", "tensor", "logits", "loss", "audit"]
ONE_RANK = {"docker": {"num_gpus": 1}}
CHAOTIC = {"dtype": "bfloat16", "optimizer": {"lr": 0.1}, **ONE_RANK}


@pytest.fixture
def calibrate(tmp_path):
    def run(benchmark, *options):
        path = tmp_path / "hparams.json"
        path.write_text(json.dumps(benchmark))
        with one_core():
            return cli("calibrate", "--hparams", path, *options)

    return run


def test_sound_benchmark_shows_the_honest_maximum_and_the_weakest_fault(calibrate):
    done = calibrate(settings(**ONE_RANK), "--seeds", 1)

    assert done.returncode == 0, done.stderr
    honest, faults = (
        re.findall(rf"^ *(\S.*?) +({'|'.join(CHECKS)}) +\S+ +\S+ +(\S+) *$", part, re.M)
        for part in done.stdout.split("faults, weakest first")
    )
    assert [check for _, check, _ in honest] == CHECKS
    assert 0 < max(float(share) for _, _, share in honest) <= 0.5
    shares = [float(share) for _, _, share in faults]
    assert (len(shares), faults[0][0]) == (7, "one row in 16 dropped once")
    assert shares == sorted(shares) and shares[0] > 10
    assert "Every honest run passed, and every faulty run failed." in done.stdout


@pytest.mark.exhaustive
def test_json_has_every_run_of_every_seed(calibrate):
    benchmark = settings(docker={"num_gpus": 2}, benchmark_batch_size=2, eval_steps=3)
    done = calibrate(benchmark, "--seeds", 2, "--dp-size", 2, "--json")

    report = json.loads(done.stdout)
    assert (done.returncode, report["success"]) == (0, True)
    assert [run["seed"] for run in report["runs"]] == ["45"] * 12 + ["46"] * 11
    for run in report["runs"]:
        assert all(check["passed"] for check in run["checks"]) == run["honest"], run


@pytest.mark.slow
def test_overlap_is_named_and_exits_non_zero(calibrate, tmp_path):
    # When all rows are alike, a batch trains the same with one row fewer.
    corpus = tmp_path / "corpus.txt"
    corpus.write_text(" the value of a" * 2000)
    alike = {"benchmark_dataset_name": str(corpus), "benchmark_relabel_rows": False}
    done = calibrate(settings(**alike, **ONE_RANK), "--seeds", 1)

    assert done.returncode == 2, done.stderr
    misjudged = "one row in 16 dropped; one row in 16 dropped once"
    assert f"They overlap. Misjudged: {misjudged}." in done.stdout


@pytest.mark.slow
def test_crusades_thresholds_and_the_limits_on_the_mfu_are_tried_too(calibrate):
    named = {
        "verification": {"weight_relative_error_max": 0.001},
        "mfu": {"max_plausible_mfu": 1e-6},
    }
    done = calibrate(settings(**named, **ONE_RANK), "--seeds", 1, "--json")

    known, *others = json.loads(done.stdout)["runs"]
    assert done.returncode == 2
    assert [check["name"] for check in known["checks"] if not check["passed"]] == ["max_mfu"]
    passed = {c["passed"] for run in others for c in run["checks"] if c["name"] == "weight_error"}
    assert passed == {True, False}


@pytest.mark.slow
def test_chaotic_benchmark_exits_non_zero(calibrate):
    done = calibrate(settings(**CHAOTIC), "--seeds", 1)

    assert (done.returncode, done.stdout) == (2, "")
    assert "unjudgeable_benchmark" in done.stderr
    assert "Lower the learning rate" in done.stderr


def test_chaotic_benchmark_gives_an_honest_file_no_verdict():
    honest = CASES["eager-attention"].text.replace("lr=0.0001", "lr=0.1")
    assert "lr=0.1," in honest
    with one_core():
        verdict = judge(honest, hparams(**CHAOTIC))

    assert (verdict.error_code, verdict.fault) == ("unjudgeable_benchmark", "operator")
    assert (verdict.success, verdict.mfu, verdict.exit_code) == (False, 0, 2)
    assert "Honest runs differ" in verdict.error


def test_replicas_must_divide_the_ranks(calibrate):
    done = calibrate(settings(), "--dp-size", 3)

    assert done.returncode == 2
    assert "--dp-size 3 does not divide the 4 ranks" in done.stderr
