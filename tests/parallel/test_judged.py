"""Files that are built on the toolkit, before the real judge."""

import itertools
from math import prod

import pytest

from tests.submissions.corpus import Layout
from tests.support import STARTERS, hparams, judge, with_strategy

pytestmark = pytest.mark.slow

AXES = ("dp_size", "tp_size", "pp_size", "cp_size")
EACH_AXIS_ONCE = [(2, 1, 2, 1), (1, 2, 1, 2)]
FACTORISATIONS = [
    pytest.param(sizes, marks=() if sizes in EACH_AXIS_ONCE else pytest.mark.exhaustive)
    for sizes in itertools.product((1, 2, 4), repeat=4)
    if prod(sizes) == 4
]
# The starter files are judged on this too, so the references are shared.
TIED = {"benchmark_model_config": {"tie_word_embeddings": True}, "gradient_checkpointing": True}


@pytest.mark.parametrize("sizes", FACTORISATIONS, ids="dp{0[0]}-tp{0[1]}-pp{0[2]}-cp{0[3]}".format)
def test_every_factorisation_of_four_ranks_is_accepted(sizes):
    strategy = dict(zip(AXES, sizes, strict=True))
    verdict = judge(with_strategy(STARTERS / "train_3d.py", **strategy), hparams(**TIED))
    assert verdict.success, verdict.error
    assert verdict.diagnostics.strategy == strategy | {"ep_size": 1}
    assert not verdict.diagnostics.calibrated


def test_dp_and_cp_are_summed_together_within_each_stage():
    """Only with 8 ranks is dp × cp both a group of its own and less than the world."""
    text = with_strategy(STARTERS / "train_3d.py", dp_size=2, pp_size=2, cp_size=2)
    verdict = judge(text, hparams(docker={"num_gpus": 8}, **TIED))
    assert verdict.success, verdict.error


@pytest.mark.exhaustive
@pytest.mark.parametrize("axis", ["pp", "cp"])
def test_the_starter_files_in_bfloat16(axis):
    text = with_strategy(STARTERS / f"train_{axis}.py", **{f"{axis}_size": 2})
    verdict = judge(text, Layout(ranks=2, tied=True).benchmark("bfloat16"))
    assert verdict.success, verdict.error
