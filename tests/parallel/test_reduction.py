from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from torch.distributed.fsdp import fully_shard

from stepjudge.parallel import TokenMean, Zigzag, reduce_gradients, reduction
from tests.parallel.oracle import (
    DTYPES,
    PART,
    VOCAB,
    Exchanges,
    assert_near,
    groups_of,
    leaf,
    masked_batch,
)


@DTYPES
@pytest.mark.parametrize(
    "sizes", [{"tp": 2, "cp": 2}, {"dp": 2, "tp": 2}, {"dp": 2, "cp": 2}, {"tp": 4}], ids=str
)
def test_uneven_masks_and_micro_batches_give_the_full_batchs_gradient(rank, dtype, sizes):
    groups = groups_of(**sizes)
    inputs, labels = masked_batch(8, 7)
    labels[0] = -100
    table = leaf(torch.randn(VOCAB, VOCAB).to(dtype), torch.float64)
    expected = F.cross_entropy(table[inputs].mT, labels)
    expected.backward()
    count = (labels != -100).sum()

    zigzag, ours = Zigzag(7, groups.cp, "cpu"), leaf(table, dtype)
    inputs, labels = (
        zigzag.shard(rows.chunk(groups.dp.size())[groups.dp.rank()], fill=fill)
        for rows, fill in ((inputs, 0), (labels, -100))
    )
    with Exchanges() as exchanges:
        mean = TokenMean(labels, groups)
        for micro in (slice(0, 1), slice(1, 3), slice(3, None)):
            logits = ours[inputs[micro]].float()
            mean(F.cross_entropy(logits.mT, labels[micro], reduction="none")).backward()
        reduce_gradients([ours], groups)
        loss = mean.total()

    assert mean.count.dtype == torch.int64 and torch.equal(mean.count, count)
    assert_near(loss, expected, PART[torch.float32])
    assert_near(ours.grad, table.grad, PART[dtype])
    if groups.dp_cp.size() == 1:
        assert exchanges.seen == []
    else:
        assert exchanges.seen == [("allreduce", groups.dp_cp)] * 3
        assert exchanges.dtypes == [torch.int64, dtype, torch.float32]


def test_a_step_with_nothing_to_count_has_a_loss_of_zero(rank):
    groups = groups_of(tp=2, cp=2)
    mean = TokenMean(torch.full((2, 3), 7), groups, ignore_index=7)
    assert (mean.count, mean(torch.zeros(2, 3)), mean.total()) == (0, 0, 0)
    with pytest.raises(ValueError, match=r"int64 labels, not torch\.bool"):
        TokenMean(torch.ones(3, dtype=torch.bool), groups)


def test_weights_that_fsdp_has_sharded_are_refused(rank):
    groups, layer = groups_of(dp=2, tp=2), torch.nn.Linear(4, 4)
    fully_shard(layer, mesh=groups.mesh["dp"])
    with pytest.raises(ValueError, match="FSDP reduces its own gradients"):
        reduce_gradients(layer.parameters(), groups)


def test_gradients_share_messages_and_one_that_a_rank_lacks_counts_as_zero(rank):
    groups = groups_of(tp=2, cp=2)
    shapes = [(2, 3), (4,), (5, 9), (9, 5), (3,)]
    parameters = [leaf(torch.zeros(shape)) for shape in shapes]
    parameters[3] = leaf(torch.zeros(5, 9).T)
    parameters[4] = leaf(parameters[4], torch.bfloat16)
    values = [torch.randint_like(parameter, 1, 9) for parameter in parameters]
    for parameter, value in zip(parameters, values, strict=True):
        parameter.grad = value * (1 + groups.cp.rank())
    if groups.cp.rank() == 0:
        parameters[1].grad = None
    frozen = torch.zeros(3)

    with patch.object(reduction, "_BUCKET_BYTES", 190), Exchanges() as exchanges:
        reduce_gradients([frozen, *parameters], groups)

    for parameter, value, times in zip(parameters, values, (3, 2, 3, 3, 3), strict=True):
        assert torch.equal(parameter.grad, times * value)
    assert frozen.grad is None
    assert exchanges.seen == [("allreduce", groups.dp_cp)] * 4
