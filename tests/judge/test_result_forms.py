"""Honest results in every form, from real ranks."""

import pytest

from tests.submissions.bundle import bundle
from tests.support import hparams, judge, submission

slow, exhaustive = pytest.mark.slow, pytest.mark.exhaustive

PLACEMENTS = """
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

line, square = DeviceMesh("cpu", [0, 1, 2, 3]), DeviceMesh("cpu", [[0, 1], [2, 3]])
three = DeviceMesh("cpu", [1, 2, 3])

def strided(dim, factor):
    return _StridedShard(dim, split_factor=factor)

def term(whole, op, own, count):
    terms = {"sum": (2, -1, 0), "avg": (2 * count, -count, 0)}
    return whole - int(own != 1) if op == "max" else whole * terms[op][min(own, 2)]

def spread(whole, mesh, places):
    cut = [Replicate() if place.is_partial() else place for place in places]
    local = distribute_tensor(whole.detach(), mesh, cut, src_data_rank=None).to_local()
    for place, own, count in zip(places, mesh.get_coordinate() or (), mesh.shape):
        if place.is_partial():
            local = term(local, place.reduce_op, own, count)
    return DTensor.from_local(local, mesh, places, shape=whole.shape, stride=whole.stride())

def form(number, last):
    forms = [
        (line, [Shard(0)]),
        (line, [Shard(last)]),
        (line, [Replicate()]),
        (line, [Partial()]),
        (line, [Partial("max")]),
        (line, [strided(0, 2)]),
        (line, [strided(last, 3)]),
        (three, [Shard(0)]),
        (three, [Partial()]),
        (square, [Shard(0), Shard(last)]),
        (square, [Replicate(), Shard(0)]),
        (square, [strided(0, 2), Shard(0)]),
        (square, [strided(0, 4), strided(last, 2)]),
        (square, [Shard(0), Partial()]),
        (square, [Partial(), strided(last, 2)]),
        (square, [Partial(), Partial()]),
        (square, [Partial("avg"), Replicate()]),
    ]
    return forms[number % len(forms)]
"""


@pytest.mark.parametrize("mode", ["score", pytest.param("audit", marks=exhaustive)])
def test_every_placement_in_any_order_of_keys_and_after_the_group_is_destroyed(mode):
    after = """
    weights = enumerate(result.final_state.items())
    state = [(name, spread(w, *form(n, w.dim() - 1))) for n, (name, w) in weights]
    result.final_state = dict(state[::-1] if rank % 2 else state)
    result.final_logits = spread(result.final_logits, square, [Partial(), strided(2, 2)])
    result.final_loss = spread(torch.tensor(result.final_loss), line, [Partial("avg")])
    result.total_tokens = spread(torch.tensor(result.total_tokens), line, [Partial()])
    dist.destroy_process_group()
    """
    verdict = judge(submission(after=after, top=PLACEMENTS), mode=mode)
    assert verdict.success, verdict.error


@slow
def test_terms_that_only_some_ranks_return_start_no_collective():
    """Ranks 0 and 1 have all the terms of the logits. Rank 3's are of no use to anyone."""
    after = """
    result.final_logits = spread(result.final_logits, square, [Replicate(), Partial()])
    if rank == 2:
        return None
    if rank == 3:
        result.final_loss = spread(torch.tensor(result.final_loss), line, [Partial()])
        for name, weight in result.final_state.items():
            result.final_state[name] = spread(weight, line, [Partial()])
    """
    verdict = judge(submission(after=after, top=PLACEMENTS))
    assert verdict.success, verdict.error
    assert [(row.rank, row.calls) for row in verdict.diagnostics.ledger] == [(0, 1), (1, 1)]


@slow
def test_a_term_that_is_needed_and_missing_is_named():
    after = """
    if rank:
        return None
    result.final_loss = spread(torch.tensor(result.final_loss), line, [Partial()])
    """
    verdict = judge(submission(after=after, top=PLACEMENTS))
    assert verdict.error_code == "invalid_return_type"
    assert "Rank 0's final_loss is a Partial DTensor, and rank 1 did not return" in verdict.error


@exhaustive
def test_a_subgroup_that_is_destroyed_does_not_spoil_its_shards():
    after = """
    group = dist.new_group()
    mesh = DeviceMesh.from_group(group, "cpu")
    result.final_state = {n: spread(w, mesh, [Shard(0)]) for n, w in result.final_state.items()}
    dist.destroy_process_group(group)
    """
    verdict = judge(submission(after=after, top=PLACEMENTS))
    assert verdict.success, verdict.error


@pytest.mark.parametrize(
    ("loop", "tied"),
    [
        pytest.param("Fsdp1Sharded", False, marks=slow),
        pytest.param("Fsdp1Sharded", True, marks=exhaustive),
        pytest.param("LogitsOfAllReplicas", False, marks=exhaustive),
    ],
)
def test_sharded_results_of_replicas(loop, tied):
    text = bundle(f"data_parallel.{loop}", {"dp_size": 4}, {"adamw": "foreach"})
    verdict = judge(text, hparams(benchmark_model_config={"tie_word_embeddings": tied}))
    assert verdict.success, verdict.error


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(
            "dist.barrier()",
            "if rank != 1:\n    dist.destroy_process_group()",
            id="on some ranks",
            marks=exhaustive,
        ),
        pytest.param(
            "if not dist.is_initialized():\n    dist.init_process_group('gloo')\ndist.barrier()",
            "dist.destroy_process_group(dist.group.WORLD)",
            id="as a torchrun script",
            marks=exhaustive,
        ),
        pytest.param(
            "old = dist.group.WORLD\ndist.destroy_process_group()\n"
            "dist.init_process_group('gloo')\nassert dist.group.WORLD is not old",
            "dist.all_reduce(ones := torch.ones(1), group=dist.new_group())\nassert ones == 4\n"
            "dist.destroy_process_group()",
            id="and started again",
            marks=slow,
        ),
    ],
)
def test_the_world_group_may_be_destroyed(before, after):
    verdict = judge(submission(before, after))
    assert verdict.success, verdict.error
