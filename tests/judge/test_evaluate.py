"""The contract and the failures, through the whole pipeline."""

import json

import pytest

from tests.support import STARTERS, hparams, judge, model_for, ranks_of, submission

ONE_RANK = {"docker": {"num_gpus": 1}}
TIED = {"benchmark_model_config": {"tie_word_embeddings": True}}


@pytest.mark.parametrize(
    "starter",
    [
        pytest.param(path, id=path.name, marks=[pytest.mark.slow] * (ranks_of(path) > 4))
        for path in sorted(STARTERS.glob("train*.py"))
    ],
)
@pytest.mark.parametrize(
    "changes",
    [{}, pytest.param(TIED | {"gradient_checkpointing": True}, marks=pytest.mark.exhaustive)],
    ids=["plain", "tied"],
)
def test_every_starter_file_is_accepted(starter, changes):
    key = "benchmark_model_config"
    changes = changes | {key: model_for(starter)[key] | changes.get(key, {})}
    verdict = judge(starter, hparams(docker={"num_gpus": ranks_of(starter)}, **changes))
    assert verdict.success, verdict.error
    assert not verdict.diagnostics.calibrated
    assert verdict.total_tokens == 8 * 16 * 5 * verdict.diagnostics.strategy["dp_size"]


def test_the_score_follows_the_formula_and_the_second_run_reuses_peak_and_reference():
    first, second = (judge(submission(), hparams(**ONE_RANK), seed="formula") for _ in range(2))
    notes = second.diagnostics
    assert (first.diagnostics.reference_cached, notes.reference_cached) == (False, True)
    assert (first.diagnostics.peak_tflops, first.diagnostics.season) == (
        notes.peak_tflops,
        notes.season,
    )
    layer = 4 * 32 * 32 + 3 * 32 + 3 * 32 * 64 + 2 * 32
    parameters = 4 * layer + 32 + 2 * 2048 * 32
    per_flop = 100 * 640 / (notes.peak_tflops * 1e12 * second.wall_time_seconds)
    assert second.mfu == pytest.approx(6 * parameters * per_flop)
    matmul = 6 * (parameters - 2048 * 32) + 12 * 4 * 32 * 16
    assert second.mfu_matmul == pytest.approx(matmul * per_flop)


def test_the_call_is_as_the_contract_says():
    code = """
import json, os, torch, torch.distributed as dist

def get_strategy():
    return {"dp_size": 2, "cp_size": 2}

calls = []

class Nothing:
    final_logits = total_tokens = final_loss = final_state = None

def inner_steps(*, num_gpus, device, num_steps, optimizer, data_iterator, model):
    batches = [next(data_iterator) for _ in range(3 * num_steps)]
    assert all(b.dtype == torch.int64 and b.shape == (8, 16) and b.is_cpu for b in batches)
    assert (optimizer, num_gpus, device.type, model.training) == (None, 4, "cpu", True)
    weights = sum(p.double().sum().item() for p in model.parameters())
    calls.append((num_steps, id(model), weights, batches[0].sum().item(), batches[1].sum().item()))
    if num_steps > 2:
        os.write(1, (json.dumps([dist.get_rank(), *calls]) + "\\n").encode())
    return Nothing()
"""
    verdict = judge(code)
    assert verdict.error_code == "missing_logits"
    assert "reference" not in verdict.diagnostics.phases
    ranks = sorted(json.loads(line) for line in verdict.diagnostics.output.splitlines())
    for _, warm, timed in ranks:
        assert (warm[0], timed[0]) == (2, 5)
        assert all(a != b for a, b in zip(warm[1:3], timed[1:3], strict=True))
        assert warm[3:] != timed[3:]
    for call in (1, 2):
        assert len({rank[call][2] for rank in ranks}) == 1
        batches = [rank[call][3:] for rank in ranks]
        assert batches[0] == batches[1] != batches[2] == batches[3]


@pytest.mark.parametrize(
    ("when", "code"), [("not timed", "warmup_failed"), ("timed", "execution_failed")]
)
def test_an_exception_on_one_rank_names_the_rank_and_the_line(when, code):
    text = submission(before=f"if rank == 2 and {when}:\n    1 / 0\ndist.barrier()")
    line = text.splitlines().index("        1 / 0") + 1
    verdict = judge(text, hparams(eval_timeout=60))
    assert (verdict.error_code, verdict.exit_code) == (code, 1)
    assert verdict.error.startswith(f"train.py:{line}: rank 2 ")
    assert "ZeroDivisionError" in verdict.error
    assert f'File "train.py", line {line}, in inner_steps' in verdict.diagnostics.traceback
    assert "reference" not in verdict.diagnostics.phases


def test_a_rank_that_dies_is_named_before_the_peers_that_notice():
    verdict = judge(submission(before="import os\nif rank == 1:\n    os.abort()\ndist.barrier()"))
    assert verdict.error_code == "warmup_failed"
    assert verdict.error.startswith("rank 1 was killed by signal 6 (SIGABRT)")


@pytest.mark.parametrize(
    ("before", "code", "words"),
    [
        ("optimizer.zero_grad()", "warmup_failed", "optimizer argument is always None"),
        ("return {'final_loss': 1.0}", "invalid_return_type", "dict with no attribute"),
    ],
)
def test_common_mistakes_are_explained(before, code, words):
    verdict = judge(submission(before=before), hparams(**ONE_RANK))
    assert verdict.error_code == code
    assert words in verdict.error


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"mfu": {"min_mfu": 99.0}}, "insufficient_mfu"),
        ({"mfu": {"max_plausible_mfu": 1e-6}}, "implausible_mfu"),
        ({"verification": {"weight_relative_error_max": 1e-14}}, "weight_mismatch"),
    ],
)
@pytest.mark.slow
def test_thresholds_that_the_hparams_name_are_enforced(changes, code):
    verdict = judge(submission(), hparams(**ONE_RANK, **changes))
    assert (verdict.error_code, verdict.mfu) == (code, 0)


def test_a_gpu_benchmark_without_the_gpus_is_the_operators_fault():
    verdict = judge(
        submission(), hparams(device="cuda", docker={"num_gpus": 17}), sandbox="process"
    )
    assert (verdict.error_code, verdict.exit_code) == ("no_gpu", 2)
