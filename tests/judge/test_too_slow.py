from tests.support import failed_checks, hparams, judge
from tests.validator.service import sleeper


def test_timed_steps_that_can_no_longer_reach_min_mfu_are_ended():
    limits = {"min_mfu": 50, "cpu_peak_tflops": 0.001}
    verdict = judge(sleeper(600), hparams(docker={"num_gpus": 1}, mfu=limits, eval_timeout=120))

    assert (verdict.error_code, failed_checks(verdict)) == ("insufficient_mfu", ["min_mfu"])
    needed = 6 * verdict.diagnostics.parameters * 8 * 16 * 5 / 1e9 / 0.5
    assert f"ended after {needed + 5:.1f} s" in verdict.error
    assert f"at most {needed:.3g} s" in verdict.error
