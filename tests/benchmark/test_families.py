"""Families other than the bundled one, through `setup` and the real pipeline."""

import json
from types import SimpleNamespace

import pytest

from stepjudge.benchmark.assets import prepare_assets
from stepjudge.judge.evaluate import survey
from stepjudge.judge.score import season
from stepjudge.protocol.messages import Hello, Layout, Weight
from tests.benchmark.models import DEEPSEEK, MIXTRAL, QWEN, TASK
from tests.benchmark.tiny_families import tiny_benchmark, tiny_config
from tests.support import ROOT, cli, hparams, judge, settings

HONEST = ROOT / "tests/submissions/any_family.py"
SMALL = {"docker": {"num_gpus": 2}, "benchmark_data_samples": 100}
ENCODER = tiny_config("bert") | {"is_decoder": False}


def on(config, **changes):
    return hparams(**SMALL, **changes).model_copy(update={"benchmark_model_config": config})


def test_a_family_that_keeps_its_router_in_float32_is_judged_in_bfloat16():
    config = DEEPSEEK | {"hidden_size": 128, "intermediate_size": 320}
    verdict = judge(HONEST, on(config, dtype="bfloat16", benchmark_sequence_length=32))
    assert verdict.success, verdict.error


def test_a_tensor_of_four_elements_does_not_get_an_honest_file_rejected():
    verdict = judge(HONEST, tiny_benchmark("gpt_oss", "bfloat16"))
    assert verdict.success, verdict.error


def test_a_mixture_of_experts_is_scored_by_its_active_parameters():
    verdict = judge(HONEST, on(MIXTRAL))
    assert verdict.success, verdict.error
    notes = verdict.diagnostics
    assert (notes.parameters, notes.active_parameters) == (938_272, 200_992)
    peak = 2 * notes.peak_tflops * 1e12
    assert verdict.mfu == pytest.approx(100 * 6 * 200_992 * verdict.tps / peak)


def test_layers_that_share_a_block_are_judged():
    verdict = judge(HONEST, on(tiny_config("zamba2"), eval_steps=3, benchmark_batch_size=2))
    assert verdict.success, verdict.error
    assert verdict.diagnostics.active_parameters > verdict.diagnostics.parameters


def test_only_a_model_whose_count_has_changed_opens_a_new_season():
    assets = SimpleNamespace(manifest=SimpleNamespace(fingerprint="rows"))
    adamw = {"lr": 1e-4, "weight_decay": 0.1, "betas": (0.9, 0.95)}
    benchmark = SimpleNamespace(task=TASK.model_copy(update={"optimizer": adamw}), assets=assets)

    def key(**work):
        layout = Layout(weights=(Weight(names=("w",), shape=(8,)),), vocab_size=8, **work)
        return season(
            benchmark, "unthrottled", Hello(layout=layout, hardware="x", software=""), 1.0
        )

    assert key() == key(lookup_parameters=4, attention_width=2) == "bd70f7a7f431"  # As released.
    assert len({key(), key(unused_parameters=2), key(reused_parameters=2)}) == 3


def test_setup_refuses_a_model_that_sees_later_tokens(tmp_path):
    (tmp_path / "h.json").write_text(
        json.dumps(settings(**SMALL) | {"benchmark_model_config": ENCODER})
    )
    done = cli("setup", "--hparams", tmp_path / "h.json")
    assert done.returncode == 2
    assert "its logits depend on later tokens" in " ".join(done.stderr.split())
    assert not done.stdout


@pytest.mark.parametrize(
    "link", ["unthrottled", pytest.param("isolated:1gbit", marks=pytest.mark.exhaustive)]
)
def test_a_run_refuses_it_too_before_the_file_goes_in(link):
    verdict = judge(HONEST, on(ENCODER, link=link))
    assert verdict.error_code == "model_load_failed"
    assert "later tokens" in verdict.error
    assert "warm-up" not in verdict.diagnostics.phases


def test_a_trial_is_repeated_only_for_other_software(fresh_home):
    benchmark = on(QWEN, mfu={"cpu_peak_tflops": 1})
    active = survey(benchmark, "bubblewrap").active_parameters
    (kept,) = prepare_assets(benchmark, fresh_home).folder.glob("trial-*.json")
    marked = json.loads(kept.read_text())
    marked["layout"]["unused_parameters"] = 1
    kept.write_text(json.dumps(marked))
    assert survey(benchmark, "bubblewrap").active_parameters == active - 1
    kept.write_text(json.dumps(marked | {"software": "an older torch"}))
    assert survey(benchmark, "bubblewrap").active_parameters == active
