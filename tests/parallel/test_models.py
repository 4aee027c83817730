"""Hugging Face models under tensor_parallel and context_parallel."""

import copy

import pytest
import torch
from torch.distributed.tensor import DTensor

from stepjudge.parallel import (
    TokenMean,
    Zigzag,
    context_parallel,
    reduce_gradients,
    tensor_parallel,
    vocab_parallel_cross_entropy,
)
from tests.parallel.oracle import (
    BF16,
    BOTH,
    FP32,
    PART,
    Exchanges,
    Oracle,
    assert_near,
    cases,
    groups_of,
    make_model,
    masked_batch,
)

MODELS = {
    "qwen2, tied": {"tie_word_embeddings": True},
    "llama, with a padding token": {"model_type": "llama", "pad_token_id": 30},
    "qwen3": {"model_type": "qwen3", "head_dim": 8},
    "mistral, with a window": {"model_type": "mistral", "sliding_window": 4},
    "indivisible": {"num_key_value_heads": 1, "intermediate_size": 47},
    "olmo2, with norms across heads": {"model_type": "olmo2", "pad_token_id": None},
}


QUICK = [("qwen2, tied", FP32), ("qwen3", BF16), ("olmo2, with norms across heads", FP32)]


@cases("name, dtype", [MODELS, BOTH], quick=QUICK)
def test_tp_2_by_cp_2_matches_one_process(rank, name, dtype):
    groups, model = groups_of(tp=2, cp=2), make_model(dtype, num_hidden_layers=2, **MODELS[name])
    inputs, labels = masked_batch(4, 15)
    inputs[0, 0] = 30
    oracle = Oracle(model, inputs, labels)

    tensor_parallel(model, groups)
    context_parallel(model)
    zigzag = Zigzag(15, groups.cp, "cpu")
    labels = zigzag.shard(labels, fill=-100)
    mean = TokenMean(labels, groups)
    with Exchanges(groups.tp) as exchanges:
        shard = model(zigzag.shard(inputs, fill=0), zigzag=zigzag).logits
        mean(vocab_parallel_cross_entropy(shard, labels, groups.tp)).backward()
    reduce_gradients(model.parameters(), groups)

    expected = oracle.logits.chunk(2, -1)[groups.tp.rank()]
    assert_near(zigzag.gather(shard), expected, oracle.logits_limit)
    assert_near(mean.total(), oracle.loss, oracle.loss_limit)
    oracle.assert_gradients(model)
    assert set(exchanges.seen) == {("allreduce", groups.tp), ("alltoallbase", groups.cp)}


def test_tp_sends_nothing_to_shard_frees_the_rest_and_reduces_four_times_a_layer(rank):
    groups, model = groups_of(tp=2, cp=2), make_model(num_hidden_layers=2)
    with Exchanges(groups.tp) as exchanges:
        tensor_parallel(model, groups)
    assert exchanges.seen == []
    for name, parameter in model.named_parameters():
        assert isinstance(parameter, DTensor) != ("norm" in name), name
        if name.endswith("_proj.weight"):
            assert parameter.to_local().untyped_storage().nbytes() == 4 * parameter.numel() // 2

    with Exchanges(groups.tp) as exchanges:
        model(masked_batch(4, 8)[0]).logits.sum().backward()
    # One more for the embedding's output, and one for the gradient of the head's input.
    assert exchanges.seen == [("allreduce", groups.tp)] * (2 * 4 + 2)


@pytest.mark.parametrize("sizes", [{"tp": 2, "cp": 2}, {"tp": 4}], ids=["cp 2", "cp 1"])
def test_packed_documents_are_as_if_each_were_alone(rank, sizes):
    groups, model = groups_of(**sizes), make_model(num_hidden_layers=2)
    alone, tokens = copy.deepcopy(model), masked_batch(1, 15)[0]
    expected = torch.cat([alone(part).logits for part in tokens.split([6, 1, 8], 1)], 1)

    context_parallel(model)
    documents = torch.tensor([[0] * 6 + [1] + [2] * 8])
    zigzag = Zigzag(15, groups.cp, "cpu", documents=documents)
    logits = model(zigzag.shard(tokens, fill=0), zigzag=zigzag).logits
    assert_near(zigzag.gather(logits), expected, PART[torch.float32])


WINDOWED = {"sliding_window": 4, "num_local_experts": 2, "num_experts": 4}
NARROW = {"moe_intermediate_size": 8, "shared_expert_intermediate_size": 8}


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "phimoe", **WINDOWED},
        {"model_type": "qwen2_moe", "use_sliding_window": True, **WINDOWED, **NARROW},
        {"model_type": "llama", "sliding_window": 4},
    ],
    ids=lambda config: config["model_type"],
)
def test_a_window_counts_exactly_if_the_models_own_mask_has_it(rank, config):
    groups, tokens = groups_of(tp=2, cp=2), masked_batch(2, 15)[0]
    model = make_model(num_hidden_layers=2, **config).eval()
    expected = model(tokens).logits
    context_parallel(model)
    zigzag = Zigzag(15, groups.cp, "cpu")
    logits = model(zigzag.shard(tokens, fill=0), zigzag=zigzag).logits
    assert_near(zigzag.gather(logits), expected, PART[torch.float32])


def test_a_second_model_with_the_same_config_gets_its_positions_too(rank):
    groups, first, tokens = groups_of(tp=2, cp=2), make_model(), masked_batch(2, 15)[0]
    second = type(first)(first.config)
    expected = second(tokens).logits
    for model in (first, second, second):
        context_parallel(model)
    zigzag = Zigzag(15, groups.cp, "cpu")
    logits = second(zigzag.shard(tokens, fill=0), zigzag=zigzag).logits
    assert_near(zigzag.gather(logits), expected, PART[torch.float32])


def test_rope_that_would_stretch_differently_on_each_rank_is_refused(rank):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    model = make_model(model_type="llama", rope_parameters=rope, max_position_embeddings=8)
    context_parallel(model)
    cp, tokens = groups_of(tp=2, cp=2).cp, torch.zeros(1, 6, dtype=torch.int64)
    assert model(tokens[:, :4], zigzag=Zigzag(8, cp, "cpu")).logits.isfinite().all()
    with pytest.raises(ValueError, match="no dynamic RoPE beyond 8 tokens"):
        model(tokens, zigzag=Zigzag(9, cp, "cpu"))


def test_what_would_silently_go_wrong_is_refused(rank):
    groups, model = groups_of(tp=2, cp=2), make_model(attention_dropout=0.1)
    zigzag, tokens = Zigzag(8, groups.cp, "cpu"), torch.zeros(1, 4, dtype=torch.int64)
    context_parallel(model)
    with pytest.raises(TypeError, match="call the model with zigzag="):
        model(tokens)
    with pytest.raises(ValueError, match="takes no attention_mask"):
        model(tokens, attention_mask=torch.ones_like(tokens), zigzag=zigzag)
    with pytest.raises(ValueError, match="no attention with dropout"):
        model(tokens, zigzag=zigzag)

    tensor_parallel(model, groups)
    with pytest.raises(ValueError, match="not sharded yet"):
        tensor_parallel(model, groups)
    del model.model.layers[1].mlp.up_proj
    with pytest.raises(ValueError, match=r"has no model\.layers\.1\.mlp\.up_proj"):
        tensor_parallel(model, groups)
    with pytest.raises(ValueError, match="context_parallel can't take this Linear"):
        context_parallel(torch.nn.Linear(2, 2))
