"""A token's work, against hand arithmetic and against torch's FLOP counter."""

import pytest

from stepjudge.benchmark.flops import flops_per_token, matmul_flops_per_token
from tests.benchmark.models import DEEPSEEK, MIXTRAL, QWEN, TASK, counted_flops
from tests.benchmark.tiny_families import BEST_KNOWN, tiny_config


@pytest.mark.parametrize("family", BEST_KNOWN)
def test_the_count_is_within_three_percent_of_torchs(describe, tmp_path, family):
    """With so small a vocabulary, attention and the experts are each far more than 3%."""
    changes = {"tokenizer_size": 64, "sequence_length": 64}
    ours = matmul_flops_per_token(describe(tiny_config(family), **changes), 64)
    assert ours == pytest.approx(counted_flops(TASK.model_copy(update=changes), tmp_path), rel=0.03)


@pytest.mark.parametrize("length", [2, 5, 1024])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_dense_model_counts_every_parameter(describe, length, dtype):
    layout = describe(QWEN, sequence_length=length, dtype=dtype, gradient_checkpointing=True)
    assert layout.active_parameters == layout.parameters
    assert (layout.lookup_parameters, layout.attention_width) == (2048 * 32, 4 * 32)


def test_only_the_chosen_experts_count(describe):
    layout = describe(MIXTRAL)
    assert layout.parameters == 938_272
    assert layout.active_parameters == 938_272 - 4 * 30 * 3 * 32 * 64 == 200_992
    assert flops_per_token(layout) == 6 * 200_992


def test_experts_too_large_to_hold_count_alike(describe):
    """A layer of Mixtral 8x7B."""
    layout = describe({"model_type": "mixtral", "num_hidden_layers": 1}, dtype="bfloat16")
    assert layout.parameters - layout.active_parameters == 6 * 3 * 4096 * 14336
    assert layout.attention_width == 4096


def test_llama4_is_not_paid_for_running_experts_at_no_weight(describe):
    layout = describe(tiny_config("llama4_text"))
    assert layout.parameters - layout.active_parameters == 4 * 7 * 3 * 64 * 128


def test_latent_attention_has_keys_and_values_of_different_sizes(describe):
    layout = describe(DEEPSEEK | {"first_k_dense_replace": 4})
    attention = matmul_flops_per_token(layout, 16) - matmul_flops_per_token(layout, 0)
    assert attention == 6 * 4 * 4 * (16 + 8 + 16) * 16 == 61_440


def test_a_layer_without_softmax_attention_pays_for_none(describe):
    assert describe(tiny_config("jamba")).attention_width == 64  # One of its two layers.


def test_a_vision_tower_is_not_counted(describe):
    both, text = describe(tiny_config("gemma3")), describe(tiny_config("gemma3_text"))
    assert both.parameters > both.active_parameters == text.parameters
    assert matmul_flops_per_token(both, 16) == matmul_flops_per_token(text, 16)
