import gc
import weakref

import pytest
import torch
import torch.distributed as dist

from stepjudge.parallel import Pipeline, tensor_parallel
from tests.parallel.oracle import (
    BF16,
    BOTH,
    FP32,
    Exchanges,
    Oracle,
    assert_near,
    cases,
    groups_of,
    make_model,
    masked_batch,
    whole,
)

SCHEDULES = ("1f1b", "interleaved", "zero_bubble", "zero_bubble_h2")
TIED = {"tie_word_embeddings": True}
LENGTH = 7


def compare(model, groups, rows=4, **options):
    """Train on two batches, and compare the second with one process. Returns its exchanges."""
    replicas = groups.dp.size()
    batches = [masked_batch(rows * replicas, LENGTH) for _ in range(2)]
    oracle = Oracle(model, *batches[-1])
    own = slice(groups.dp.rank() * rows, (groups.dp.rank() + 1) * rows)

    tensor_parallel(model, groups)
    pipeline = Pipeline(model, groups, (rows, LENGTH), **{"micro_batch_tokens": 1} | options)
    pipeline.step(*(tensor[own] for tensor in batches[0]))
    with Exchanges(groups.tp) as exchanges:
        pipeline.step(*(tensor[own] for tensor in batches[1]))
    result = pipeline.result(total_tokens=5)

    oracle.assert_gradients(model)
    if groups.pp.rank() == groups.pp.size() - 1:
        assert_near(whole(result.final_logits), oracle.logits[own][-1:], oracle.logits_limit)
        assert result.final_loss == pytest.approx(oracle.loss.item(), rel=oracle.loss_limit)
    else:
        assert (result.final_logits, result.final_loss) == (None, None)
    assert result.total_tokens == 5
    assert (result.final_state is None) == (groups.dp_cp.rank() > 0)
    keys = [None] * groups.pp.size()
    dist.all_gather_object(keys, list(model.state_dict()), groups.pp)
    assert sorted(key for stage in keys for key in stage) == sorted(oracle.gradients)
    return pipeline, exchanges.seen


@cases(
    "schedule, axis, dtype",
    [SCHEDULES, ("dp", "tp", "cp"), BOTH],
    quick=[("1f1b", "tp", FP32), ("interleaved", "cp", FP32), ("zero_bubble", "dp", BF16)],
)
def test_two_tied_stages_match_one_process(rank, dtype, schedule, axis):
    groups = groups_of(**{axis: 2, "pp": 2})
    pipeline, seen = compare(make_model(dtype, **TIED), groups, schedule=schedule)

    assert pipeline.micro_batches == 4
    expected = {("send", groups.pp), ("recv", groups.pp), ("allreduce", groups.embedding)}
    expected.add(("allreduce", groups.tp if axis == "tp" else groups.dp_cp))
    if axis == "cp":
        expected.add(("alltoallbase", groups.cp))
    assert set(seen) == expected
    assert seen.count(("allreduce", groups.embedding)) == 1


@cases(
    "schedule, rows",
    [SCHEDULES, (1, 3, 8)],
    quick=[("1f1b", 3), ("zero_bubble", 3), ("zero_bubble_h2", 3), ("zero_bubble_h2", 8)],
)
def test_four_stages_with_fewer_and_more_micro_batches(rank, schedule, rows):
    groups, model = groups_of(pp=4), make_model(num_hidden_layers=7, **TIED)
    pipeline, seen = compare(model, groups, rows, schedule=schedule)

    assert pipeline.micro_batches == rows
    assert len(pipeline.layers_per_stage) == (8 if schedule == "interleaved" else 4)
    reduced = [group for name, group in seen if name == "allreduce"]
    assert reduced == ([groups.embedding] if rank in (0, 3) else [])


def test_h2_runs_ahead_by_as_much_as_a_gradient_takes_to_come_back(rank):
    model, passes = make_model(), []
    pipeline = Pipeline(
        model,
        groups_of(pp=4),
        (8, LENGTH),
        schedule="zero_bubble_h2",
        micro_batch_tokens=1,
        layers_per_stage=[1] * 4,
    )
    mlp = model.model.layers[rank].mlp
    mlp.register_forward_hook(lambda *_: passes.append("F"))
    mlp.register_full_backward_hook(lambda *_: passes.append("B"))
    pipeline.step(*masked_batch(8, LENGTH))
    ahead = (7, 5, 3, 1)[rank]
    assert "".join(passes) == "F" * ahead + "BF" * (8 - ahead) + "B" * ahead


@pytest.mark.slow
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_one_stage_is_gradient_accumulation(rank, schedule):
    groups = groups_of(tp=2, cp=2)
    _, seen = compare(make_model(num_hidden_layers=2, **TIED), groups, rows=2, schedule=schedule)
    assert {group for _, group in seen} == {groups.tp, groups.cp}


def test_zero_bubble_with_checkpoints_frozen_weights_and_two_stages_a_rank(rank):
    groups, model = groups_of(cp=2, pp=2), make_model()
    enable = getattr(model, "activation_checkpointing_enable", None)
    (enable or model.gradient_checkpointing_enable)({"use_reentrant": False})
    model.model.embed_tokens.requires_grad_(False)
    model.model.layers[1].mlp.up_proj.requires_grad_(False)
    passes = []
    for layer in model.model.layers:
        layer.mlp.register_forward_pre_hook(lambda *_: passes.append(1))
    options = {"stages_per_rank": 2, "layers_per_stage": (1, 2, 1, 0), "micro_batch_tokens": 8}
    pipeline, seen = compare(model, groups, rows=4, schedule="zero_bubble", **options)

    assert (pipeline.layers_per_stage, pipeline.micro_batches) == ((1, 2, 1, 0), 2)
    assert all(group is not groups.embedding for _, group in seen)
    # The oracle's 4 layers, then 2 layers × 2 micro-batches × 2 steps. Each is recomputed once.
    assert len(passes) == 2 * (4 + 2 * 2 * 2)


@pytest.mark.slow
def test_each_layer_keeps_its_own_kind_of_mask(rank):
    model = make_model(use_sliding_window=True, sliding_window=2, max_window_layers=3)
    assert len(set(model.config.layer_types)) == 2
    compare(model, groups_of(dp=2, pp=2))


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "granite", "logits_scaling": 8.0, "embedding_multiplier": 3.0},
        {"model_type": "gemma2", "final_logit_softcapping": 0.5, "head_dim": 8, **TIED},
    ],
    ids=lambda config: config["model_type"],
)
def test_what_a_model_does_around_its_layers_is_done_once(rank, config):
    compare(make_model(**config), groups_of(tp=2, pp=2), schedule="interleaved")


def test_the_head_is_counted_and_other_stages_weights_are_freed(rank):
    model = make_model(num_hidden_layers=8, vocab_size=1000)
    storages = {name: weakref.ref(p.untyped_storage()) for name, p in model.named_parameters()}
    gc.disable()  # The memory must not wait for a collection.
    try:
        pipeline = Pipeline(model, groups_of(dp=2, pp=2), (4, LENGTH))
        alive = {name for name, storage in storages.items() if storage() is not None}
    finally:
        gc.enable()

    assert pipeline.layers_per_stage == (6, 2)
    assert alive == set(model.state_dict())
    own = [["embed_tokens", *(f"layers.{n}" for n in range(6))], ["layers.6", "layers.7", "norm"]]
    prefixes = [f"model.{name}." for name in own[rank % 2]] + ["lm_head."] * (rank % 2)
    assert alive == {name for name in storages if name.startswith(tuple(prefixes))}


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ({}, {"schedule": "gpipe"}, "one of 1f1b, interleaved, zero_bubble, .*, not 'gpipe'"),
        ({}, {"stages_per_rank": 2}, "1f1b has one stage per rank"),
        ({}, {"schedule": "zero_bubble_h2", "stages_per_rank": 2}, "h2 has one stage per rank"),
        ({}, {"schedule": "interleaved"}, "4 layers and a head can't fill 8 stages"),
        ({}, {"micro_batch_tokens": 0}, "micro_batch_tokens must be an integer of at least 1"),
        ({}, {"layers_per_stage": [2, 2]}, "must be 4 counts that add up to 4"),
        ({}, {"layers_per_stage": [2, 0, 1, 1]}, "only the last may be 0"),
        ({}, {"shape": (4,)}, r"shape must be the inputs' \[rows, length\]"),
        ({"model_type": "bloom"}, {}, "BloomForCausalLM: it changes the hidden states outside"),
        ({"model_type": "opt"}, {}, "not an embedding, one list of layers and a head"),
    ],
)
def test_bad_options_are_named(rank, config, options, message):
    with pytest.raises(ValueError, match=message):
        Pipeline(make_model(**config), groups_of(pp=4), **{"shape": (4, LENGTH)} | options)


def test_cutting_a_model_calls_none_of_its_modules(rank):
    model, called = make_model(), []
    for module in model.modules():
        module.register_forward_pre_hook(lambda module, *_: called.append(module))
    Pipeline(model, groups_of(pp=4), (4, LENGTH))
    assert called == []


def test_misuse_is_named(rank):
    model, groups = make_model(), groups_of(tp=2, pp=2)
    with pytest.raises(ValueError, match=r"call tensor_parallel\(model, groups\) first"):
        Pipeline(model, groups, (4, LENGTH))
    tensor_parallel(model, groups)
    pipeline = Pipeline(model, groups, (4, LENGTH))
    with pytest.raises(ValueError, match="already been cut"):
        Pipeline(model, groups, (4, LENGTH))
    with pytest.raises(ValueError, match=r"of shape \[4, 7\], not \[4, 8\] and \[4, 8\]"):
        pipeline.step(*[torch.zeros(4, 8, dtype=torch.int64)] * 2)
