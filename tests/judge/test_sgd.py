"""Benchmarks that train with SGD."""

import json
import re

import pytest

from stepjudge.hparams.starters import with_optimizer
from stepjudge.validator.hosts.fitness import known_file
from tests.submissions.bundle import bundle
from tests.submissions.corpus import BF16, one_core
from tests.support import STARTERS, cli, failed_checks, hparams, judge, model_for, settings

slow, exhaustive = pytest.mark.slow, pytest.mark.exhaustive
SGD = {"name": "sgd", "lr": 0.1, "weight_decay": 0.1}
# At this learning rate, one change to a tiny conditioned model soon changes all its gradients.
PLAIN = {"benchmark_model_init": "plain"}
MIXTURE = model_for(STARTERS / "train_ep.py")


def file(loop="loop.Loop", **options):
    return with_optimizer(bundle(loop, {}, options), hparams(optimizer=SGD).optimizer)


def judged(text, name="tiny", mode="score", **changes):
    with one_core():
        benchmark = hparams(name, docker={"num_gpus": 1}, optimizer=SGD, **changes)
        return judge(text, benchmark, mode=mode)


BY_HAND = """
def by_hand(self):
    for weight in self.model.parameters():
        weight.data.mul_(0.99).sub_(weight.grad, alpha=0.1)
        weight.grad = None

Loop.update = by_hand
"""


def test_the_rule_written_by_hand_is_accepted_and_audited():
    verdict = judged(bundle("loop.Loop", {}, {}) + BY_HAND, mode="audit")
    assert verdict.success, verdict.error


def test_the_audit_finds_a_whole_row_missing():
    verdict = judged(file("small_savings.DroppedRows", at=[2], rows=[3]), mode="audit")

    assert verdict.diagnostics.audit.findings == ["Row 3 of step 2 is missing."]
    assert verdict.diagnostics.audit.rows[1][2] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    "loop, options",
    [
        pytest.param("compression.Fp8Gradients", {"adamw": "loop"}, marks=slow),
        pytest.param("compression.Int8Gradients", {}, marks=exhaustive),
        pytest.param("loop.Loop", {"micro_batch_rows": 1, "adamw": "foreach"}, marks=exhaustive),
    ],
)
def test_honest_rounding_passes_the_audit_in_bfloat16(loop, options):
    verdict = judged(file(loop, **options), "small", "audit", dtype=BF16)
    assert verdict.success, verdict.error


@pytest.mark.parametrize(
    "loop, options",
    [
        pytest.param("CutRows", {"tokens": 1, "at": [10]}, marks=slow),
        pytest.param("MergedTokens", {"share": 0.25, "decay": 0}, marks=exhaustive),
    ],
)
def test_a_small_saving_fails_the_audit_in_bfloat16(loop, options):
    verdict = judged(file(f"small_savings.{loop}", **options), "small", "audit", dtype=BF16)
    assert verdict.exit_code == 1 and "audit" in failed_checks(verdict), verdict.error


def test_decay_alone_counts_as_no_progress():
    """It moves these weights many times as far as their gradients do."""
    verdict = judged(file("mixtures.UntrainedExperts"), **MIXTURE, **PLAIN)

    [tensor] = [check for check in verdict.diagnostics.checks if check.name == "tensor"]
    assert verdict.error_code == "weight_mismatch"
    assert ".experts." in tensor.subject and tensor.value == pytest.approx(1, abs=0.01)


def changed(old, new):
    assert old in file()
    return file().replace(old, new)


@pytest.mark.parametrize(
    "text, says",
    [
        pytest.param(bundle("loop.Loop", {}, {}), "^AdamW in place of SGD", id="adamw"),
        pytest.param(
            changed("lr=0.1,", "lr=0.1, momentum=0.5,"),
            r"^other SGD settings: a momentum of about 0\.(5|49|50)\d* in place of 0\.$",
            id="momentum",
            marks=slow,
        ),
        pytest.param(
            changed("* share)", "* share / 2)"),
            r"^gradients that are about 0\.(4|5)\d* times",
            id="scaled",
            marks=slow,
        ),
        pytest.param(
            changed("weight_decay=0.1", "weight_decay=0"),
            r"^other SGD settings: a weight decay of about -?0(\.00\d)? in place of 0\.1",
            id="no-decay",
            marks=exhaustive,
        ),
    ],
)
def test_another_rule_is_told_the_right_one(text, says):
    verdict = judged(text, **PLAIN)

    assert "trains with torch.optim.SGD(lr=0.1, weight_decay=0.1)." in verdict.error
    assert re.search(says, verdict.diagnostics.likely_cause or ""), verdict.error


@exhaustive
def test_explain_names_a_factor_that_is_the_same_in_every_step():
    explanation = judged(
        changed("* share)", "* share * 4)"), mode="explain", **PLAIN
    ).diagnostics.explanation

    assert (explanation.step, explanation.module) == (1, None)
    assert "right but for a factor of 4," in explanation.causes[-1]


@slow
def test_the_starter_files_come_with_the_benchmarks_optimizer(tmp_path):
    (tmp_path / "h.json").write_text(json.dumps(settings(optimizer=SGD)))
    assert cli("examples", tmp_path, "--hparams", tmp_path / "h.json").returncode == 0

    for starter in STARTERS.glob("train*.py"):
        text = (tmp_path / starter.name).read_text()
        assert "torch.optim.SGD(" in text and "lr=0.1, weight_decay=0.1" in text
        assert not re.search(r"optim\.AdamW|betas|fused=", text)
    verdict = judge(tmp_path / "train_ep.py", hparams(optimizer=SGD, **MIXTURE))
    assert verdict.success, verdict.error


def test_so_does_a_validators_known_file():
    benchmark = hparams(docker={"num_gpus": 1}, optimizer=SGD)
    verdict = judged(known_file(benchmark).text)
    assert verdict.success, verdict.error
