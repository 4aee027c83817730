import json
import os

import pytest
import torch
from safetensors import SafetensorError

from stepjudge.benchmark.flops import flops_per_token, matmul_flops_per_token
from stepjudge.benchmark.model import build_model, describe_model
from tests.benchmark.models import GPT2, QWEN, TASK, save_pretrained

OPT = {
    "model_type": "opt",
    "hidden_size": 32,
    "word_embed_proj_dim": 32,
    "ffn_dim": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 32,
    "layerdrop": 0.5,
}


@pytest.fixture
def build(tmp_path):
    def model(config=None, seed=1, decoy=False, **changes):
        if config:
            (tmp_path / "config.json").write_text(json.dumps(config))
        task = TASK.model_copy(update=changes)
        return build_model(task, tmp_path, torch.device("cpu"), seed, decoy=decoy)

    return model


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.parameters())


def test_the_seed_decides_the_weights(build):
    first = weights(build(QWEN, seed=2**127 + 5))
    assert torch.equal(first, weights(build(seed=2**127 + 5)))
    assert not torch.equal(first, weights(build(seed=2**127 + 6)))


def test_the_model_arrives_as_the_benchmark_says(build):
    model = build(QWEN | {"dtype": "float16"}, dtype="bfloat16", gradient_checkpointing=True)
    assert {parameter.dtype for parameter in model.parameters()} == {torch.bfloat16}
    assert model.training
    assert model.model.layers[0].gradient_checkpointing
    assert not model.config.use_cache
    assert not build(QWEN).model.layers[0].gradient_checkpointing


@pytest.mark.parametrize(
    "config", [QWEN | {"attention_dropout": 0.5}, GPT2, OPT], ids=lambda c: c["model_type"]
)
def test_train_mode_has_no_dropout(build, config):
    model, tokens = build(config), torch.arange(16)[None]
    assert torch.equal(model(tokens).logits, model.eval()(tokens).logits)


@pytest.mark.parametrize("pretrained", [False, True])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    ("own", "tokens", "rows"),
    [(False, 50, 50), (False, 150, 150), (True, 50, 100), (True, 150, 150)],
)
def test_resizing(build, tmp_path, pretrained, tied, own, tokens, rows):
    config = QWEN | {"vocab_size": 100, "pad_token_id": 99, "tie_word_embeddings": tied}
    saved = save_pretrained(tmp_path, config)
    task = {"pretrained": pretrained, "own_tokenizer": own, "tokenizer_size": tokens}
    model = build(**task)
    logits = model(torch.tensor([[0, tokens - 1]])).logits
    logits.sum().backward()
    assert logits.shape[-1] == model.config.vocab_size == rows
    assert (model.lm_head.weight is model.get_input_embeddings().weight) == tied
    kept = min(rows, 100)
    assert torch.equal(model.lm_head.weight[:kept], saved.lm_head.weight[:kept]) == pretrained
    assert torch.equal(weights(model), weights(build(**task)))
    layout = describe_model(TASK.model_copy(update=task), tmp_path)
    assert {w.name: w.shape for w in layout.weights} == {
        name: parameter.shape for name, parameter in model.named_parameters()
    }


def test_the_decoy_of_a_pretrained_model_has_none_of_its_weights(build, tmp_path):
    saved = weights(save_pretrained(tmp_path, QWEN))
    assert torch.equal(weights(build(pretrained=True)), saved)
    assert not (weights(build(pretrained=True, decoy=True)) == saved).any()


@pytest.mark.parametrize("change", [{"intermediate_size": 48}, {"num_hidden_layers": 5}])
def test_weights_that_do_not_fit_the_config_are_found_beforehand(describe, tmp_path, change):
    save_pretrained(tmp_path, QWEN)
    with pytest.raises(ValueError, match=r"don't fit its config: 12 .* model\.layers\."):
        describe(QWEN | change, pretrained=True)


def test_a_truncated_checkpoint_is_found_beforehand(describe, tmp_path):
    save_pretrained(tmp_path, QWEN)
    os.truncate(tmp_path / "model.safetensors", 100_000)
    with pytest.raises(SafetensorError):
        describe(QWEN, pretrained=True)


@pytest.mark.parametrize("config", [GPT2, OPT], ids=lambda c: c["model_type"])
def test_too_few_positions_are_found_beforehand(describe, config):
    assert describe(config, sequence_length=33).vocab_size == 2048
    with pytest.raises(ValueError, match="32 positions, too few"):
        describe(config, sequence_length=34)


def test_the_production_models_flops_match_hand_arithmetic(describe):
    hidden, layers, key_value, mlp, vocabulary = 3584, 28, 4 * 128, 18944, 262_145
    config = {
        "model_type": "qwen2",
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": 28,
        "num_key_value_heads": 4,
        "intermediate_size": mlp,
        "vocab_size": 152_064,
        "tie_word_embeddings": False,
    }
    attention = (hidden + 1) * (hidden + 2 * key_value) + hidden * hidden
    table = vocabulary * hidden
    parameters = layers * (attention + 3 * hidden * mlp + 2 * hidden) + hidden + 2 * table
    assert round(parameters / 1e9, 1) == 8.4

    layout = describe(config, tokenizer_size=vocabulary)
    assert flops_per_token(layout) == 6 * parameters
    assert matmul_flops_per_token(layout, 1024) == (
        6 * (parameters - table) + 12 * layers * 28 * 128 * 1024
    )


def test_a_tied_table_counts_once_and_as_a_matmul(describe):
    layout = describe(GPT2)
    multiplied = 2048 * 32 + 2 * (12 * 32 * 32 + 13 * 32) + 2 * 32
    assert layout.weights[0].names == ("transformer.wte.weight", "lm_head.weight")
    assert flops_per_token(layout) == 6 * (multiplied + 32 * 32)
    assert matmul_flops_per_token(layout, 16) == 6 * multiplied + 12 * 2 * 32 * 16
