"""On tp 2 × cp 2, with other data in each tp group, so that the world would give wrong numbers."""

import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.distributed.tensor import Shard, distribute_tensor
from torch.utils._python_dispatch import TorchDispatchMode

from stepjudge.parallel import chunked_head_loss, vocab_parallel_cross_entropy
from tests.parallel.oracle import DTYPES, PART, Exchanges, assert_near, groups_of, leaf


def draw(groups, vocab, ignore_index=-100):
    """Labels that take every value, with one row ignored in part."""
    torch.manual_seed(groups.cp.rank())
    labels = (torch.randperm(3 * vocab) % vocab).view(3, vocab)
    labels[1, ::2] = ignore_index
    return labels


class Buffers(TorchDispatchMode):
    """The most bytes alive at once in new tensors whose last dimension is one of `widths`."""

    def __init__(self, *widths):
        super().__init__()
        self.widths, self.alive, self.peak = {(w,) for w in widths}, weakref.WeakSet(), 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        made = operation(*args, **kwargs or {})
        if torch.is_tensor(made) and made.shape[-1:] in self.widths and not operation.is_view:
            self.alive.add(made.untyped_storage())
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self.alive))
        return made


@DTYPES
@pytest.mark.parametrize(
    ("widths", "ignore_index", "offset"),
    [((8, 8), -100, 0), ((1, 12), -100, -200), ((9, 4), 10, 200)],
    ids=["even", "uneven and very low", "very high, ignoring a real token"],
)
def test_losses_and_gradient_match_one_process(rank, dtype, widths, ignore_index, offset):
    groups = groups_of(tp=2, cp=2)
    labels = draw(groups, sum(widths), ignore_index)
    logits = leaf((4 * torch.randn(*labels.shape, sum(widths)) + offset).to(dtype), torch.float64)
    upstream = torch.randn(labels.shape)
    expected = F.cross_entropy(logits.mT, labels, ignore_index=ignore_index, reduction="none")
    expected.backward(upstream)

    shard = leaf(logits.split(widths, -1)[groups.tp.rank()], dtype)
    before = shard.clone(), labels.clone()
    with Exchanges() as exchanges:
        losses = vocab_parallel_cross_entropy(shard, labels, groups.tp, ignore_index=ignore_index)
        losses.backward(upstream)

    assert (losses.dtype, shard.grad.dtype) == (torch.float32, dtype)
    assert_near(losses, expected, PART[torch.float32])
    assert_near(shard.grad, logits.grad.split(widths, -1)[groups.tp.rank()], PART[dtype])
    assert not shard.grad[labels == ignore_index].any()
    assert torch.equal(shard, before[0]) and torch.equal(labels, before[1])
    assert exchanges.seen == [("allreduce", groups.tp)] * 2
    assert (exchanges.reductions, exchanges.dtypes) == (["MAX", "SUM"], [torch.float32] * 2)


@DTYPES
def test_one_fp32_buffer_serves_both_passes(rank, dtype):
    groups = groups_of(tp=2, cp=2)
    labels = draw(groups, 26)
    shard = leaf(torch.randn(*labels.shape, 13), dtype)
    with Buffers(13) as buffers:
        losses = vocab_parallel_cross_entropy(shard, labels, groups.tp)
        assert buffers.peak == 4 * shard.numel()
        torch.autograd.grad(losses.sum(), shard)
    assert buffers.peak == 4 * shard.numel() + (shard.nbytes if dtype == torch.bfloat16 else 0)


def test_a_group_of_one_is_plain_cross_entropy_and_masked_logits_are_fine(rank):
    groups = groups_of(dp=2, cp=2)
    labels = draw(groups, 7)
    logits = F.pad(torch.randn(*labels.shape, 7), (0, 2), value=-torch.inf)
    with Exchanges() as exchanges:
        losses = vocab_parallel_cross_entropy(logits, labels, groups.tp)
    assert_near(losses, F.cross_entropy(logits.mT, labels, reduction="none"), PART[torch.float32])
    assert exchanges.seen == []


@DTYPES
@pytest.mark.parametrize(("chunk_tokens", "chunks"), [(10, 4), (1024, 1)])
def test_the_chunked_head_matches_one_process(rank, dtype, chunk_tokens, chunks):
    groups = groups_of(tp=2, cp=2)
    labels = draw(groups, 13)
    hidden = leaf(torch.randn(*labels.shape, 16).to(dtype), torch.float64)
    weight = leaf((torch.randn(13, 16) / 4).to(dtype), torch.float64)
    expected = F.cross_entropy((hidden @ weight.T).mT, labels, reduction="sum")
    (expected / 3).backward()

    ours = leaf(hidden, dtype)
    shard = distribute_tensor(
        leaf(weight, dtype), groups.mesh["tp"], [Shard(0)], src_data_rank=None
    )
    with Exchanges() as exchanges:
        loss = chunked_head_loss(ours, shard, labels, groups.tp, chunk_tokens=chunk_tokens)
        (loss / 3).backward()

    assert_near(loss, expected, PART[dtype])
    assert_near(ours.grad, hidden.grad, PART[dtype])
    assert_near(shard.grad.full_tensor(), weight.grad, PART[dtype])
    assert exchanges.seen == [("allreduce", groups.tp)] * (2 * chunks + 1)


@pytest.mark.parametrize(("width", "padded"), [(64, 64), (129, 192)])
def test_the_chunked_head_holds_one_chunk_and_finds_only_the_gradients_asked_for(
    rank, width, padded
):
    groups = groups_of(tp=2, cp=2)
    labels = draw(groups, 26)
    hidden, weight = leaf(torch.randn(*labels.shape, 16)), torch.randn(width, 16)
    with Buffers(width, padded) as buffers:
        loss = chunked_head_loss(hidden, weight, labels, groups.tp, chunk_tokens=5)
        loss.backward()
    assert buffers.peak == 5 * (padded + width) * 4  # A chunk's logits and its buffer.
    assert hidden.grad.any() and weight.grad is None

    with torch.no_grad(), Exchanges() as exchanges:
        assert_near(chunked_head_loss(hidden, weight, labels, groups.tp), loss, PART[torch.float32])
    assert exchanges.reductions == ["MAX", "SUM"]


def test_bad_input_is_named(rank):
    groups = groups_of(tp=2, cp=2)
    logits, labels = leaf(torch.randn(3, 5)), torch.tensor([0, 9, -100])
    with pytest.raises(TypeError, match="never defaults to the world"):
        vocab_parallel_cross_entropy(logits, labels, None)
    with pytest.raises(TypeError, match="never defaults to the world"):
        chunked_head_loss(logits, torch.randn(5, 5), labels, None)
    with pytest.raises(ValueError, match=r"labels must be int64 \[3\] to match logits"):
        vocab_parallel_cross_entropy(logits, labels[:2], groups.tp)
    with pytest.raises(ValueError, match="none of the vocabulary"):
        vocab_parallel_cross_entropy(logits[:, :0], labels, groups.tp)
    with pytest.raises(ValueError, match="chunk_tokens must be"):
        chunked_head_loss(logits, torch.randn(5, 5), labels, groups.tp, chunk_tokens=0)
    by_token = distribute_tensor(logits, groups.mesh["tp"], [Shard(0)], src_data_rank=None)
    with pytest.raises(ValueError, match="must be sharded by vocabulary"):
        vocab_parallel_cross_entropy(by_token, labels, groups.tp)
    for outside in (10, -1):
        with pytest.raises(RuntimeError, match="outside the vocabulary"):
            vocab_parallel_cross_entropy(logits, torch.tensor([0, 1, outside]), groups.tp)


def test_a_second_backward_pass_is_refused_since_the_buffer_is_spent(rank):
    logits, labels = leaf(torch.randn(2, 5)), torch.tensor([0, 9])
    loss = vocab_parallel_cross_entropy(logits, labels, groups_of(tp=2, cp=2).tp).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
