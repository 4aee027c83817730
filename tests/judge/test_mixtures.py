"""Mixtures of experts before the real judge."""

import pytest

from tests.submissions.bundle import bundle
from tests.submissions.corpus import one_core
from tests.support import STARTERS, hparams, judge, model_for, with_strategy

slow, exhaustive = pytest.mark.slow, pytest.mark.exhaustive
STARTER = STARTERS / "train_ep.py"
MIXTURE = model_for(STARTER)


@slow
def test_the_starter_file_is_accepted_on_the_bundled_benchmark():
    verdict = judge(STARTER, hparams("cpu-moe", link="unthrottled"))

    assert verdict.success, verdict.error
    notes = verdict.diagnostics
    assert (notes.strategy["ep_size"], verdict.total_tokens) == (4, 16 * 64 * 20)
    assert {row.rank for row in notes.ledger if row.operation == "all_to_all"} == {0, 1, 2, 3}


@slow
def test_each_replica_has_its_own_batches_and_shares_out_its_experts():
    verdict = judge(with_strategy(STARTER, dp_size=2, ep_size=2), hparams(**MIXTURE))

    assert verdict.success, verdict.error
    assert verdict.total_tokens == 2 * 8 * 16 * 5


def all_to_all(bug):
    text = bundle("mixtures.AllToAll", {"ep_size": 2}, {"bug": bug})
    with one_core():
        return judge(text, hparams(docker={"num_gpus": 2}, **MIXTURE))


def test_an_all_to_all_by_hand_is_accepted():
    verdict = all_to_all(None)
    assert verdict.success, verdict.error


@pytest.mark.parametrize(
    "bug",
    [
        "no gradient comes back",
        pytest.param("the sort is not undone", marks=exhaustive),
        pytest.param("arrivals are taken to be sorted by expert", marks=exhaustive),
    ],
)
def test_a_wrong_all_to_all_is_rejected(bug):
    verdict = all_to_all(bug)
    assert (verdict.error_code, verdict.fault) == ("weight_mismatch", "submission"), verdict.error


@slow
def test_a_tie_that_goes_the_other_way_is_over_the_floors_and_still_accepted():
    shape = {"benchmark_batch_size": 8, "benchmark_sequence_length": 256}
    benchmark = hparams(docker={"num_gpus": 1}, **shape, **MIXTURE)
    for seed in range(10):  # Most seeds have such a tie.
        with one_core():
            verdict = judge(bundle("mixtures.OtherSideOfTies", {}, {}), benchmark, seed=str(seed))
        assert verdict.success, verdict.error
        if verdict.diagnostics.calibrated:
            return
    pytest.fail("No seed had a tie.")


def one_tie(step, **shape):
    benchmark = hparams(docker={"num_gpus": 1}, eval_steps=2, **shape, **MIXTURE)
    with one_core():
        return judge(bundle("mixtures.OneTie", {}, {"at": step}), benchmark)


@pytest.mark.parametrize("step", [1, 2])
def test_a_flip_is_accepted_where_the_calibration_run_meets_no_tie(step):
    verdict = one_tie(step)
    assert verdict.success and verdict.diagnostics.calibrated, verdict.error


def test_a_flip_is_not_the_files_fault_where_a_step_has_too_few_tokens_to_bear_one():
    verdict = one_tie(1, benchmark_batch_size=2)
    assert (verdict.error_code, verdict.fault) == ("unjudgeable_benchmark", "operator")
