"""A rejection names its likely cause where the evidence fits one, and none where it doesn't."""

import re

import numpy as np
import pytest

from stepjudge.judge.verify import optimizer_fit
from tests.submissions.bundle import bundle
from tests.submissions.corpus import BF16, FP32, one_core
from tests.support import STARTERS, hparams, judge, submission

slow, exhaustive = pytest.mark.slow, pytest.mark.exhaustive
DP, TP = {"dp_size": 2}, {"tp_size": 2}


def judged(text, ranks=1, **changes):
    with one_core():
        return judge(text, hparams(docker={"num_gpus": ranks}, **changes))


def planted(loop, options=None, strategy=None, **changes):
    strategy = strategy or {"dp_size": 1}
    text = bundle(f"planted.{loop}", strategy, options or {})
    return judged(text, *strategy.values(), **changes)


def case(name, loop, says, options=None, strategy=None, dtype=FP32, marks=()):
    return pytest.param(loop, options, strategy, dtype, says, id=name, marks=marks)


def adamw(name, says, marks, dtype=FP32, **settings):
    says = rf"^other AdamW settings: {says}\.$"
    return case(name, "OtherAdamW", says, settings, dtype=dtype, marks=marks)


BETA2 = r"betas\[1\] of about 0\.999 in place of 0\.95"
DECAY = r"a weight decay of about 0\.01 in place of 0\.1"
CAUSES = [
    adamw("torch-defaults", f"{BETA2} and {DECAY}", (), betas=(0.9, 0.999), weight_decay=0.01),
    adamw("lr", r"a learning rate of about 0\.00012 in place of 0\.0001", slow, lr=1.2e-4),
    adamw("lr-in-bf16", r"a learning rate of about 0\.000[23]\d? .*", exhaustive, BF16, lr=3e-4),
    adamw("beta1", r"betas\[0\] of about 0\.8 in place of 0\.9", exhaustive, betas=(0.8, 0.95)),
    adamw("beta2", BETA2, exhaustive, betas=(0.9, 0.999)),
    adamw("decay", DECAY, exhaustive, weight_decay=0.01),
    case("vectors", "VectorsNotDecayed", "^no weight decay on norms", marks=exhaustive),
    case("schedule", "WarmUp", "^a learning rate that changes", marks=exhaustive),
    case("clipped", "Clipped", "^gradient clipping"),
    case("clipped-by-shards", "ClippedByShards", "^gradient clipping", None, TP, marks=exhaustive),
    case("mean-of-means", "MeanOfMeans", r"^some rows.* 1\.5 times.* a mean of means"),
    case(
        "mean-of-positions",
        "MeanOfPositionMeans",
        "^some positions.* mean of means",
        marks=exhaustive,
    ),
    case("sum", "SumOverReplicas", "^gradients that are about 2 times", None, DP, marks=exhaustive),
    case("bf16-link", "NarrowLink", "^lower precision.*bfloat16.*cpu-bf16", None, DP, marks=slow),
    case("fp16-hook", "NarrowHook", "^lower precision.* float16", None, DP, marks=exhaustive),
]


@pytest.mark.parametrize(("loop", "options", "strategy", "dtype", "says"), CAUSES)
def test_wrong_weights_are_told_their_cause(loop, options, strategy, dtype, says):
    verdict = planted(loop, options, strategy, dtype=dtype)

    assert verdict.error_code == "weight_mismatch"
    assert re.search(says, verdict.diagnostics.likely_cause or ""), verdict.error
    assert verdict.error.endswith(f"\nLikely cause: {verdict.diagnostics.likely_cause}")


CLIP_OWN_SHARDS = """
        own = [p.grad.to_local() if hasattr(p.grad, "to_local") else p.grad for p in model.parameters()]
        factor = (0.4 / torch.cat([shard.flatten() for shard in own]).norm()).clamp(max=1)
        for shard in own:
            shard *= factor
        optimizer.step()
"""  # noqa: E501


@slow
def test_clipping_by_each_ranks_own_norm_is_named_though_the_copies_differ_too():
    text = (STARTERS / "train_tp.py").read_text()
    verdict = judged(text.replace("\n        optimizer.step()\n", CLIP_OWN_SHARDS), ranks=4)

    assert "Likely cause: gradient clipping" in verdict.error
    assert "Reduce its gradient" not in verdict.error


@slow
def test_a_loss_that_is_off_by_ln_tp_is_told_so():
    verdict = planted("LossOfOneShard", strategy=TP)

    assert verdict.error_code == "loss_mismatch"
    assert "Likely cause: a loss that is ln(2) below" in verdict.error


def test_without_a_cause_the_worst_tensors_are_named():
    verdict = planted("Planted", {"bug": "wrong_weight_gradient", "module": "model.embed_tokens"})

    assert verdict.diagnostics.likely_cause is None
    assert "The worst tensors are model.embed_tokens.weight (" in verdict.error
    assert "--explain" in verdict.error


@slow
def test_a_narrow_link_is_not_blamed_for_more_than_its_rounding():
    verdict = planted("NarrowLinkAndFewerRows", strategy=DP)

    assert verdict.error_code == "weight_mismatch"
    assert "precision" not in verdict.error


@slow
def test_a_fit_that_fails_leaves_the_rejection_as_it_is(monkeypatch):
    def fail(*_):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(optimizer_fit, "_moves", fail)
    verdict = planted("Clipped")

    assert (verdict.error_code, verdict.diagnostics.likely_cause) == ("weight_mismatch", None)
    assert "The worst tensors are" in verdict.error


PAIRS_ON_THE_WORLD = "(dist.recv if rank % 2 else dist.send)(torch.zeros(1), rank ^ 1)"


@slow
def test_a_warning_about_groups_does_not_stand_beside_wrong_logits():
    verdict = judged(submission(PAIRS_ON_THE_WORLD, "result.final_logits += 1"), ranks=4)

    assert (verdict.error_code, verdict.diagnostics.notices) == ("logits_mismatch", [])


@exhaustive
@pytest.mark.parametrize(
    ("fault", "warned"), [("result.total_tokens += 1", False), ("result.final_logits += 1", True)]
)
def test_a_warning_about_device_index_stays_only_where_it_may_be_the_cause(fault, warned):
    text = submission("last = device.index == 1", fault)
    verdict = judged(text, ranks=2, link="isolated:1gbit")

    assert verdict.exit_code == 1
    assert any("device's index" in notice for notice in verdict.diagnostics.notices) == warned
