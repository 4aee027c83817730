"""Limits belong to a benchmark, and conditioned weights leave every check able to fail."""

from dataclasses import replace

import pytest

from stepjudge.contract.job import Job
from stepjudge.contract.source import Source
from stepjudge.judge.audit import limits as audit_limits
from stepjudge.judge.evaluate import evaluate
from stepjudge.judge.session import Session
from stepjudge.judge.verify.reference import TrustedRuns
from tests.submissions.audited import SEARCH, SHORTCUTS
from tests.submissions.bundle import bundle
from tests.submissions.corpus import BF16, CASES, one_core
from tests.support import failed_checks, hparams, judge, submission

ONE_RANK = {"docker": {"num_gpus": 1}}
CRUSADES = hparams("hparams").verification.model_dump(exclude_none=True)


@pytest.fixture
def trusted_runs(monkeypatch):
    names, ask_all = [], Session.ask_all

    def listen(session, command, *rest):
        if command.kind in ("train", "replay"):
            names.append(session.activity.during)
        return ask_all(session, command, *rest)

    monkeypatch.setattr(Session, "ask_all", listen)
    return names


def limits_of(verdict):
    return {c.name: c.limit for c in verdict.diagnostics.checks if c.name != "tensor"}


def test_every_seed_meets_the_same_limits_and_costs_one_trusted_run(trusted_runs):
    benchmark = hparams(dtype=BF16, **ONE_RANK)
    first = judge(submission(), benchmark, seed="one of its own", mode="audit")
    trusted_runs.clear()
    second = judge(submission(), benchmark, seed="another of its own", mode="audit")

    assert first.success and second.success, (first.error, second.error)
    assert limits_of(first) == limits_of(second)
    assert trusted_runs == ["in the reference run", "in the audit"]


def test_a_seasons_limits_are_measured_for_each_dp_size_and_then_decide(trusted_runs):
    benchmark = hparams(docker={"num_gpus": 2}, eval_steps=3)
    job = Job(Source("train.py", submission()), benchmark, "1", "bubblewrap", "audit", "measure")
    limits = evaluate(job).diagnostics.limits
    assert list(limits) == [1, 2] and all(own.audit for own in limits.values())

    trusted_runs.clear()
    strict = {1: limits[1].model_copy(update={"update": 1e-12})}
    verdict = evaluate(replace(job, mode="score", limits=strict))
    assert (failed_checks(verdict), trusted_runs) == (["update"], [])


@pytest.mark.parametrize("view", audit_limits.CEILINGS)
def test_a_blind_view_is_not_taken_for_a_pass(view):
    clear = {"noise": [0.01], "steps": [0], "spread": [0.01], "flips": [[0.01, 0.01]]}
    clear |= {"witnesses": [[1000, 1000]]}
    clear |= {"step_response": [1], "row_response": [1], "stretch_response": [1]}
    assert audit_limits.calibrated([audit_limits.AuditNoise(**clear)], BF16).spread == [0.06]
    blind = {
        "rows": {"noise": [0.1]},
        "positions": {"stretch_response": [0.01]},
        "steps": {"noise": [0.05]},
        "spread": {"spread": [0.3]},
        "layers": {"flips": [[0.45, 0]]},
    }

    with pytest.raises(Exception, match=f"view of {view} would need") as caught:
        audit_limits.calibrated([audit_limits.AuditNoise(**clear | blind[view])], BF16)
    assert caught.value.code == "unjudgeable_benchmark"


def test_a_benchmark_with_too_few_witnesses_gets_no_audit():
    model = {"hidden_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
    model |= {"num_hidden_layers": 1}
    benchmark = hparams(dtype=BF16, benchmark_model_config=model, eval_steps=40, **ONE_RANK)
    verdict = judge(submission(), benchmark, mode="audit")

    assert verdict.error_code == "unjudgeable_benchmark" and "bears witness" in verdict.error


def test_a_replay_that_strays_from_the_reference_is_the_hosts_fault(monkeypatch):
    replay = TrustedRuns.replay

    def on_other_rows(trusted, runs):
        trusted._ending()
        trusted._batches = trusted._batches[:, ::-1].copy()
        return replay(trusted, runs)

    monkeypatch.setattr(TrustedRuns, "replay", on_other_rows)
    verdict = judge(submission(), hparams(**ONE_RANK), mode="audit")

    assert (verdict.error_code, verdict.fault) == ("reference_failed", "host")
    assert "didn't end at the reference's weights" in verdict.error


def test_a_large_embedding_blinds_neither_its_own_check_nor_crusades_thresholds():
    named = CRUSADES | {"min_params_changed_ratio": 0.7}
    benchmark = hparams("small", dtype=BF16, verification=named, **ONE_RANK)
    frozen, untrained = (
        judge(bundle(*file), benchmark)
        for file in (
            ("less_work.Frozen", {}, {"module": "model.embed_tokens"}),
            ("less_work.SkippedStep", {}, {}),
        )
    )

    assert judge(submission(), benchmark).success
    assert "tensor" in failed_checks(frozen)
    assert {"weight_error", "params_changed"} <= set(failed_checks(untrained))


def test_a_large_weight_that_training_never_moves_has_no_slack():
    after = """
    table = result.final_state["model.embed_tokens.weight"]
    table[table.abs() == table.abs().max()] *= 1.02
    """
    verdict = judge(submission(after=after), hparams("small", dtype=BF16, **ONE_RANK))

    assert "tensor" in failed_checks(verdict)


def test_another_way_to_round_the_decay_of_large_weights_meets_the_floors():
    by_hand = """
    def decay(weight):
        weight.data.sub_(weight.data * 1e-5)

    for weight in model.parameters():
        weight.register_post_accumulate_grad_hook(decay)
    """
    text = submission(by_hand).replace("weight_decay=0.1", "weight_decay=0")
    model = {"initializer_range": 0.2}
    verdict = judge(text, hparams(benchmark_model_config=model, **ONE_RANK))

    assert verdict.success and not verdict.diagnostics.calibrated, verdict.error


@pytest.mark.slow
def test_an_honest_file_gets_a_verdict_at_productions_depth():
    verdict = replace(CASES["int8-activations"], benchmark="cpu-deep").judge(BF16, mode="audit")

    assert verdict.success, verdict.error
    assert limits_of(verdict)["update"] <= 0.2 and limits_of(verdict)["steps"] <= 0.1


@pytest.mark.slow
def test_compressed_activations_and_gradients_together_pass_on_a_quiet_benchmark():
    case = replace(CASES["int8-activations-fp8-gradients"], benchmark="cpu-bf16")
    verdict = case.judge(BF16, mode="audit")

    assert verdict.success, verdict.error


IN_CI = {
    ("cpu-bf16", "linear-softmax-from-halfway"),
    ("cpu-bf16", "stale-weights"),
    ("cpu-deep", "no-input-gradient-first-mlp-late"),
    ("cpu-deep", "stale-weights-last-steps"),
}


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(
            replace(case, benchmark=name),
            id=f"{name}-{case.name}",
            marks=pytest.mark.slow if (name, case.name) in IN_CI else pytest.mark.exhaustive,
        )
        for name, cases in (("cpu-bf16", SHORTCUTS), ("cpu-deep", [*SHORTCUTS, *SEARCH]))
        for case in cases
    ],
)
def test_a_shortcut_is_rejected(case):
    with one_core():
        verdict = case.judge(BF16, mode="audit")

    assert (verdict.exit_code, verdict.mfu) == (1, 0)
    # The search's files are cut down until one check or another just sees them.
    assert "audit" in failed_checks(verdict) or case.name in {found.name for found in SEARCH}
