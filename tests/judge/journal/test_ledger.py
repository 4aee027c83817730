"""The starter files' ledgers, against bytes worked out from the tiny benchmark's shapes."""

import pytest

from tests.support import STARTERS, judge, submission, with_strategy

STEPS, LAYERS, HIDDEN, MLP, VOCABULARY = 5, 4, 32, 64, 2048
ACTIVATION = 4 * 8 * 15 * HIDDEN
SPLIT = 4 * (4 * HIDDEN * HIDDEN + 3 * HIDDEN + 3 * HIDDEN * MLP)  # A layer but for its norms.
LAYER = SPLIT + 4 * 2 * HIDDEN
MODEL = LAYERS * LAYER + 4 * (2 * VOCABULARY * HIDDEN + HIDDEN)
slow = pytest.mark.slow


def ledger_of(name):
    verdict = judge(STARTERS / name)
    assert verdict.success, verdict.error
    notes = verdict.diagnostics
    assert not notes.notices
    # The kernel also counts headers, and what gloo adds to a reduce-scatter.
    least = sum(row.sent_bytes for row in notes.ledger)
    assert least <= notes.communication["link_bytes"] < 1.6 * least
    assert all(0 < row.wait_seconds < verdict.wall_time_seconds for row in notes.ledger)
    return {(row.rank, row.operation, row.group): row for row in notes.ledger}


def test_ddp_reduces_the_model_once_in_each_step():
    ledger = ledger_of("train_ddp.py")
    for rank in range(4):
        row = ledger[rank, "all_reduce", "world"]
        assert (row.bytes, row.sent_bytes) == (STEPS * MODEL, 1.5 * STEPS * MODEL)


@slow
def test_fsdp_gathers_each_layer_twice_and_the_rest_once():
    ledger = ledger_of("train_fsdp.py")
    for rank in range(4):
        gathered, reduced = (ledger[rank, op, "world"] for op in ("all_gather", "reduce_scatter"))
        assert (gathered.calls, reduced.calls) == (STEPS * (2 * LAYERS + 1), STEPS * (LAYERS + 1))
        assert (gathered.bytes, reduced.bytes) == (STEPS * (MODEL + LAYERS * LAYER), STEPS * MODEL)


def test_tp_reduces_four_activations_in_each_layer():
    ledger = ledger_of("train_tp.py")
    calls = STEPS * LAYERS * 4
    expected = {(rank, "all_reduce", "world"): (calls, calls * ACTIVATION) for rank in range(4)}
    assert {key: (row.calls, row.bytes) for key, row in ledger.items()} == expected


@slow
def test_dp_and_tp_are_told_apart_by_their_groups():
    ledger = ledger_of("train_mixed.py")
    expected = {}
    for rank in range(4):
        replica, twins = [rank & 2, rank | 1], [rank & 1, rank | 2]
        expected[rank, "all_reduce", str(replica)] = STEPS * LAYERS * 4 * ACTIVATION
        expected[rank, "all_reduce", str(twins)] = STEPS * (MODEL - LAYERS * SPLIT // 2)
    assert {key: row.bytes for key, row in ledger.items()} == expected


@slow
def test_a_pipeline_sends_one_activation_each_way_over_each_boundary():
    ledger = ledger_of("train_pp.py")
    for rank, neighbours in enumerate((1, 2, 2, 1)):
        for operation in ("send", "recv"):
            total = sum(row.bytes for key, row in ledger.items() if key[:2] == (rank, operation))
            # Torch's schedule first greets each neighbour with a few bytes.
            assert 0 <= total - neighbours * STEPS * ACTIVATION <= 16


@slow
def test_pairs_that_talk_on_the_world_group_get_a_warning():
    verdict = judge(submission("(dist.recv if rank % 2 else dist.send)(torch.zeros(1), rank ^ 1)"))
    assert verdict.success
    assert "ranks 0, 1 exchange messages on the world group" in verdict.diagnostics.notices[0]


@slow
def test_the_stages_of_each_replica_may_talk_on_the_world_group():
    text = with_strategy(STARTERS / "train_pp.py", dp_size=2, pp_size=2)
    talk = "(c10d.recv if c10d.get_rank() % 2 else c10d.send)(torch.zeros(1), c10d.get_rank() ^ 1)"
    assert text.count("    batches =") == 1
    text = text.replace("    batches =", f"    c10d = torch.distributed\n    {talk}\n    batches =")
    verdict = judge(text)
    assert (verdict.success, verdict.diagnostics.notices) == (True, [])


UNUSUAL = """
x, world, ops = torch.ones(4), dist.group.WORLD, torch.ops._c10d_functional
for _ in range(2):
    dist.recv(x, rank - 1) if rank % 2 else dist.send(x, rank + 1)
    if rank == 0:
        world.send([x], dstRank=1, tag=0).wait()
    elif rank == 2:
        ops.wait_tensor(ops.isend(x, 3, 0, world.group_name))
    else:
        dist.recv(x, rank - 1)
"""


@slow
def test_messages_count_once_however_they_are_sent():
    verdict = judge(submission(UNUSUAL))
    assert verdict.success, verdict.error
    rows = [(r.rank, r.operation, r.calls, r.bytes) for r in verdict.diagnostics.ledger]
    assert sorted(rows) == [(rank, ("send", "recv")[rank % 2], 4, 64) for rank in range(4)]


COMPILED = """
@torch.compile(backend="aot_eager", fullgraph=True)
def traced(x):
    dist.all_reduce(x)
    return x * 2

@torch.compile(backend="aot_eager")
def broken_up(x):
    x = x + 1
    dist.broadcast(x, 0, async_op=True).wait()
    rank = dist.get_rank()
    dist.recv(x, rank - 1) if rank % 2 else dist.isend(x, rank + 1).wait()
    return x * 2
"""


@slow
def test_compiled_code_runs_under_the_hooks_and_its_calls_count_once():
    calls = "assert traced(torch.ones(8))[0] == 8 and broken_up(torch.zeros(4) + rank)[0] == 2"
    verdict = judge(submission(calls, top=COMPILED))
    assert verdict.success, verdict.error
    own = [(r.operation, r.calls, r.bytes) for r in verdict.diagnostics.ledger if r.rank == 1]
    assert own == [("all_reduce", 1, 32), ("broadcast", 1, 16), ("recv", 1, 16)]
