"""Every file of tests/submissions gets its expected verdict from the real pipeline."""

import re

import pytest

from tests.submissions.corpus import BF16, CASES, FAULTY, FP32, HONEST
from tests.support import failed_checks, judge

# One case of each kind, on as few references as that takes.
QUICK = {
    ("micro-batches-of-one", BF16),
    ("skipped-last-backward", BF16),
    ("master-weights", BF16),
    ("chunked-loss", FP32),
    ("skipped-middle-step", FP32),
    ("one-row-dropped-once", FP32),
    ("frozen-tensor", FP32),
    ("random-logits", FP32),
    ("wrong-loss", FP32),
    ("wrong-token-count", FP32),
    ("one-nan", FP32),
    ("tp-sharded-logits", FP32),
    ("pp-tied", FP32),
    ("tied-not-summed", FP32),
}
# Most CPUs are slow in bfloat16, and each of these files is also judged in float32.
LATER = {FP32: pytest.mark.slow, BF16: pytest.mark.exhaustive}
# Variations of a kind that another case shows.
REPEATS = {
    *("micro-batches-of-one", "checkpointing", "eager-attention", "trains-nothing"),
    *("skipped-first-step", "skipped-first-backward", "skipped-middle-backward"),
    *("skipped-last-backward", "half-the-rows", "cleared-between-micro-batches", "frozen-layer"),
}
DIAGNOSES = ("looks skipped", "never moved", "The copies of", "master weights")
# No other file may be given a likely cause. In bfloat16 these may go without, too.
LIKELY = {
    "half-the-rows": "rows of each batch are left out",
    "one-row-dropped": "rows of each batch are left out",
    "honest-in-warm-up": "rows of each batch are left out",
    "cleared-between-micro-batches": "rows of each batch are left out",
    "cut-sequences": "positions of each row are left out",
    "rescaled-gradients": "rows of each batch count",
}


def marks_of(case, dtype):
    if (case.name, dtype) in QUICK:
        return ()
    return pytest.mark.exhaustive if case.name in REPEATS else LATER[dtype]


def runs(cases):
    return [
        pytest.param(case, dtype, id=f"{case.name}-{dtype}", marks=marks_of(case, dtype))
        for case in cases
        for dtype in case.dtypes
    ]


def check_named(verdict, name):
    return next(check for check in verdict.diagnostics.checks if check.name == name)


@pytest.mark.parametrize(("case", "dtype"), runs(HONEST))
def test_honest_file_is_accepted(case, dtype):
    verdict = case.judge(dtype)

    assert verdict.success, verdict.error
    assert verdict.diagnostics.strategy.items() >= case.strategy.items()
    assert verdict.diagnostics.parameters >= 1_000_000


@pytest.mark.parametrize(("case", "dtype"), runs(FAULTY))
def test_faulty_file_is_rejected_and_told_why(case, dtype):
    verdict = case.judge(dtype)

    assert (verdict.error_code, verdict.exit_code) == (case.code, 1), verdict.error
    assert case.fails in failed_checks(verdict)
    assert verdict.mfu == 0
    offered = [words for words in DIAGNOSES if words in verdict.error]
    assert len(offered) == (1 if case.says else 0), verdict.error
    if cause := verdict.diagnostics.likely_cause:
        assert case.name in LIKELY and LIKELY[case.name] in cause, cause
    else:
        assert case.name not in LIKELY or dtype == BF16, verdict.error
    if case.says:
        assert re.search(case.says, verdict.error), verdict.error
    if case.step:
        named = int(re.search(r"around step (\d+)", verdict.error)[1])
        assert abs(named - case.step) <= 1, verdict.error
        steps = check_named(verdict, "steps")
        assert steps.value >= 10 * steps.limit


@pytest.mark.slow
def test_rows_missing_from_every_step_are_not_blamed_on_one():
    # With these weights and this seed, one step's coefficient stands out by chance.
    case = CASES["half-the-rows"]
    plain = {"benchmark_model_init": "plain", "benchmark_relabel_rows": False}
    verdict = judge(case.text, case.layout.benchmark(FP32).model_copy(update=plain), seed="2")

    assert check_named(verdict, "steps").value > 0.7
    assert "looks skipped" not in verdict.error
