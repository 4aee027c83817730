"""Expert parallelism, against the whole batch in one process."""

import copy

import pytest
import torch
import torch.nn.functional as F

from stepjudge.parallel import Pipeline, TokenMean, expert_parallel, own_rows, reduce_gradients
from tests.parallel.oracle import (
    BF16,
    FP32,
    Exchanges,
    Oracle,
    assert_near,
    cases,
    groups_of,
    make_model,
    masked_batch,
)

NARROW = {"moe_intermediate_size": 16, "num_experts_per_tok": 2}
FAMILIES = {
    "mixtral": {"num_local_experts": 8},
    "qwen3_moe": {"num_experts": 4, "head_dim": 8, "mlp_only_layers": [1], **NARROW},
    "deepseek_v3": {
        "n_routed_experts": 8,
        "n_shared_experts": 1,
        "first_k_dense_replace": 1,
        "n_group": 2,
        "topk_group": 1,
        "num_key_value_heads": 4,
        **dict.fromkeys(("q_lora_rank", "kv_lora_rank", "v_head_dim"), 8),
        **dict.fromkeys(("qk_rope_head_dim", "qk_nope_head_dim"), 8),
        **NARROW,
    },
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 8},
}


def mixture(family="mixtral", dtype=FP32, **changes):
    return make_model(dtype, family, **{"num_hidden_layers": 2} | FAMILIES[family] | changes)


def assert_trains_as_one_process(model, groups):
    """The 10 rows don't divide evenly, and each ignores another number of labels."""
    inputs, labels = masked_batch(10, 7)
    oracle = Oracle(model, inputs, labels)

    def own(rows):
        return own_rows(rows.chunk(groups.dp.size())[groups.dp.rank()], groups)

    expert_parallel(model, groups)
    mean = TokenMean(own(labels), groups)
    logits = model(own(inputs)).logits
    losses = F.cross_entropy(logits.flatten(0, 1).float(), own(labels).flatten(), reduction="sum")
    mean(losses).backward()
    reduce_gradients(model.parameters(), groups)

    assert_near(logits, own(oracle.logits), oracle.logits_limit, "the logits")
    assert_near(mean.total(), oracle.loss, oracle.loss_limit, "the loss")
    oracle.assert_gradients(model)


@cases(
    "family, dp",
    [FAMILIES, (1, 2)],
    quick=[("mixtral", 1), ("qwen3_moe", 2), ("deepseek_v3", 2), ("gpt_oss", 1)],
)
def test_the_gradients_are_those_of_one_process(rank, family, dp):
    assert_trains_as_one_process(mixture(family), groups_of(dp=dp, ep=4 // dp))


def test_checkpointed_layers_send_their_tokens_again(rank):
    model = mixture(tie_word_embeddings=True)
    enable = getattr(model, "activation_checkpointing_enable", None)
    (enable or model.gradient_checkpointing_enable)({"use_reentrant": False})
    assert_trains_as_one_process(model, groups_of(dp=2, ep=2))


@pytest.mark.parametrize("kernel", ["eager", "grouped_mm"])
@pytest.mark.parametrize("dp", [1, 2])
def test_ranks_that_receive_no_token_keep_in_step(rank, dp, kernel):
    model = mixture("deepseek_v3", experts_implementation=kernel)
    block = model.model.layers[1].mlp
    block.gate.e_score_correction_bias[:2] = 10  # Every token takes the first rank's experts.
    groups = groups_of(dp=dp, ep=4 // dp)
    assert_trains_as_one_process(model, groups)
    assert block.experts.down_proj.grad.to_local().any() == (groups.ep.rank() == 0)


def test_in_bfloat16_a_block_rounds_as_the_models_own_does(rank):
    groups, model = groups_of(ep=4), mixture(dtype=BF16)
    hidden = torch.randn(4, 7, 32, dtype=BF16)
    expected = copy.deepcopy(model).model.layers[0].mlp(own_rows(hidden, groups))
    expert_parallel(model, groups)
    with Exchanges() as exchanges:
        output = model.model.layers[0].mlp(own_rows(hidden, groups))
    assert_near(output, expected, 2**-9)
    assert exchanges.seen == [("alltoallbase", groups.ep)] * 3
    assert exchanges.dtypes == [torch.int64, BF16, BF16]


def test_a_rank_keeps_the_memory_of_its_own_experts_only(rank):
    model = mixture()
    name = "model.layers.1.mlp.experts.down_proj"
    whole, keys = model.get_parameter(name).detach(), list(model.state_dict())
    expert_parallel(model, groups_of(ep=4))
    own = model.state_dict()[name].to_local()
    assert list(model.state_dict()) == keys
    assert torch.equal(own, whole[2 * rank : 2 * rank + 2])
    assert own.untyped_storage().nbytes() == whole.nbytes // 4


def test_what_it_cannot_do_is_refused(rank):
    groups = groups_of(ep=4)
    with pytest.raises(ValueError, match="routed experts, and this Qwen2ForCausalLM has none"):
        expert_parallel(make_model(), groups)
    with pytest.raises(ValueError, match="ep_size of 4 doesn't divide the 6 experts of model"):
        expert_parallel(mixture(num_local_experts=6), groups)
    with pytest.raises(ValueError, match="ep_size of 4 needs as many rows, and there are 3"):
        own_rows(torch.zeros(3, 5), groups)
    with pytest.raises(ValueError, match="Pipeline takes no ep_size above 1"):
        Pipeline(make_model(), groups, (4, 7))
    for axis in ("tp", "pp", "cp"):
        with pytest.raises(ValueError, match="combines ep_size only with dp_size"):
            groups_of(ep=2, **{axis: 2})

    model = mixture()
    second = model.model.layers[1].mlp.experts
    second.norm = torch.nn.LayerNorm(32)
    with pytest.raises(ValueError, match=r"stacked as Mixtral's are, and model\.layers\.1\."):
        expert_parallel(model, groups)
    del second.norm
    expert_parallel(model, groups)
    with pytest.raises(ValueError, match="not sharded yet"):
        expert_parallel(model, groups)
