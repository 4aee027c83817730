"""What only costs time on a GPU, seen on the CPU: unaligned products, waits and compilations."""

import runpy
import traceback
from contextlib import contextmanager, nullcontext
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.distributed.tensor import DTensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stepjudge.parallel import Pipeline, chunked_head_loss, tensor_parallel
from tests.parallel.oracle import (
    BF16,
    DTYPES,
    FP32,
    PART,
    Oracle,
    assert_near,
    groups_of,
    leaf,
    make_model,
    masked_batch,
    whole,
)
from tests.support import STARTERS

aten = torch.ops.aten
ROWS, LENGTH = 4, 7


class Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if any(issubclass(kind, DTensor) for kind in types):
            return NotImplemented
        made = operation(*args, **kwargs or {})
        self.see(operation, args, made)
        return made


class Products(Operations):
    """The products that cuBLAS would give to its slow kernels, and the copies of `weight`."""

    def __init__(self, weight=None):
        super().__init__()
        self.weight, self.count, self.unaligned, self.copies = weight, 0, [], []

    def see(self, operation, args, made):
        leaves = tree_leaves((args, made))
        tensors = [each for each in leaves if torch.is_tensor(each) and address(each)]
        if operation.overloadpacket in (aten.mm, aten.addmm, aten.addmm_):
            self.count += 1
            matrices = [each for each in tensors if each.dim() == 2]
            if not all(map(is_aligned, matrices)):
                self.unaligned.append([(each.shape, each.stride()) for each in matrices])
        elif self.weight is not None and not operation.is_view and "like" not in str(operation):
            self.copies += [
                operation
                for each in tensors
                if address(each) == address(self.weight) and len(each) >= 64
            ]


def is_aligned(matrix):
    """To 16 bytes in bf16: its start, its leading dimension and its contiguous extent."""
    inner = matrix.stride().index(1)
    sizes = (matrix.storage_offset(), matrix.stride(1 - inner), matrix.size(inner))
    return all(size % 8 == 0 for size in sizes)


def address(tensor):
    """None for DTensor's wrappers and for the fake tensors that it plans with."""
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return tensor.untyped_storage().data_ptr() if plain else None


def batch_over(vocab):
    """Labels include the last entry, which is in the padded part."""
    inputs, labels = torch.randint(vocab, (2, ROWS, LENGTH))
    labels[0, 0], labels[1, ::2], labels[-1, -1] = 0, -100, vocab - 1
    return inputs, labels


@DTYPES
@pytest.mark.parametrize("widths", [(129, 128), (131, 5)], ids=str)
def test_the_chunked_head_pads_an_odd_shard(rank, dtype, widths):
    groups, (_, labels) = groups_of(tp=2, cp=2), batch_over(sum(widths))
    hidden = leaf(torch.randn(ROWS, LENGTH, 16).to(dtype), torch.float64)
    weight = leaf((torch.randn(sum(widths), 16) / 4).to(dtype), torch.float64)
    expected = F.cross_entropy((hidden @ weight.T).mT, labels, reduction="sum")
    expected.backward()

    ours, shard = leaf(hidden, dtype), leaf(weight.split(widths)[groups.tp.rank()], dtype)
    with Products(shard) as products:
        loss = chunked_head_loss(ours, shard, labels, groups.tp, chunk_tokens=15)
        loss.backward()

    assert products.count >= 6 and (products.unaligned, products.copies) == ([], [])
    assert_near(loss, expected, PART[dtype])
    assert_near(ours.grad, hidden.grad, PART[dtype])
    assert_near(shard.grad, weight.grad.split(widths)[groups.tp.rank()], PART[dtype])


def train_and_compare(model, groups, watch, **options):
    """One step under `watch(model)`, against one process."""
    batch = batch_over(model.config.vocab_size)
    oracle = Oracle(model, *batch)
    shapes = {name: weight.shape for name, weight in model.state_dict().items()}
    tensor_parallel(model, groups)
    pipeline = Pipeline(model, groups, (ROWS, LENGTH), micro_batch_tokens=2 * LENGTH, **options)
    with watch(model) as seen:
        pipeline.step(*batch)
    result = pipeline.result(total_tokens=1)

    oracle.assert_gradients(model)
    assert all(weight.shape == shapes[name] for name, weight in model.state_dict().items())
    if groups.pp.rank() == groups.pp.size() - 1:
        assert_near(whole(result.final_logits), oracle.logits[-1:], oracle.logits_limit)
        assert result.final_loss == pytest.approx(oracle.loss.item(), rel=oracle.loss_limit)
    return seen


@pytest.mark.parametrize(
    ("axis", "schedule", "tied", "vocab", "dtype"),
    [
        ("dp", "zero_bubble_h2", False, 129, BF16),
        ("dp", "1f1b", True, 129, FP32),
        ("tp", "zero_bubble_h2", True, 257, FP32),
        ("tp", "1f1b", False, 263, FP32),
    ],
    ids=str,
)
def test_a_pipeline_pads_an_odd_vocabulary(rank, axis, schedule, tied, vocab, dtype):
    def watch(model):
        weight = getattr(model.lm_head, "weight", None)
        return Products(weight.to_local() if isinstance(weight, DTensor) else weight)

    model = make_model(dtype, vocab_size=vocab, tie_word_embeddings=tied)
    products = train_and_compare(model, groups_of(**{axis: 2, "pp": 2}), watch, schedule=schedule)
    assert products.count and (products.unaligned, products.copies) == ([], [])


def test_a_plain_odd_head_is_seen_to_be_unaligned():
    with Products() as products:
        torch.nn.Linear(16, 129, bias=False)(leaf(torch.randn(7, 16))).exp().sum().backward()
    assert len(products.unaligned) == 3


class Waits(Operations):
    """Where the host would wait for a GPU, if all tensors were on one but those in `on_host`."""

    def __init__(self):
        super().__init__()
        self.places, self.on_host = [], {}

    def see(self, operation, args, made):
        if operation.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            masked = any(index is not None and index.dtype == torch.bool for index in args[1])
            # With a single value, torch turns the assignment into a masked_fill.
            waits = masked and (len(args) == 2 or args[2].numel() > 1)
        else:
            tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            waits = bool(tags.intersection(operation.tags))
        if waits and address(args[0]) not in self.on_host:
            self.note(operation)

    def note(self, what):
        self.places.append(f"{what} in {''.join(traceback.format_stack(limit=8))}")


class Copies(TorchFunctionMode):
    """On the CPU, copies to and from the device never reach the dispatcher."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_function__(self, function, types, args=(), kwargs=None):
        made, name = function(*args, **kwargs or {}), function.__name__
        placed = "device" in (kwargs or {}) or torch.device in map(type, args)
        if name in ("arange", "tensor", "zeros", "ones") and not placed:
            self.waits.on_host[address(made)] = made
        elif name in ("tolist", "cpu", "numpy", "to"):
            from_host = type(args[0]) is torch.Tensor and address(args[0]) in self.waits.on_host
            if (from_host and placed) if name == "to" else not from_host:
                self.waits.note(name)
        elif name == "tensor":
            self.waits.note(name)
        return made


@contextmanager
def waits_for_the_device():
    with Waits() as waits, Copies(waits):
        yield waits.places


@pytest.mark.parametrize(
    "wait",
    [
        lambda tensor: tensor.sum().item(),
        lambda tensor: bool(tensor.any()),
        lambda tensor: tensor.nonzero(),
        lambda tensor: tensor[tensor > 0],
        lambda tensor: tensor.tolist(),
        lambda tensor: torch.arange(2).to(tensor.device),
        lambda tensor: torch.tensor([1], device=tensor.device),
    ],
)
def test_each_kind_of_wait_is_seen(wait):
    tensor = torch.ones(2)
    with waits_for_the_device() as places:
        int(torch.arange(2)[1])
        wait(tensor)
    assert len(places) == 1


@contextmanager
def flash_attention(model):
    """flash-attn needs a GPU. This is transformers' own look at the positions, and then sdpa."""
    from transformers import AttentionInterface
    from transformers.modeling_flash_attention_utils import _is_packed_sequence

    def attend(module, query, *args, **options):
        assert not _is_packed_sequence(options.get("position_ids"), len(query))
        return AttentionInterface()["sdpa"](module, query, *args, **options)

    model.config._attn_implementation = "flash_attention_2"
    with mock.patch.dict(AttentionInterface._global_mapping, flash_attention_2=attend):
        yield


@pytest.mark.parametrize(
    ("axis", "schedule", "config"),
    [
        ("dp", "zero_bubble_h2", {"model_type": "llama"}),
        ("tp", "1f1b", {"model_type": "qwen3", "head_dim": 8, "tie_word_embeddings": True}),
        ("cp", "interleaved", {"model_type": "mistral"}),
        ("dp", "zero_bubble", {"model_type": "mistral"}),
    ],
)
def test_no_step_after_the_first_waits_for_the_device(rank, axis, schedule, config):
    groups, model = groups_of(**{axis: 2, "pp": 2}), make_model(**config)
    batch = masked_batch(ROWS, LENGTH)
    tensor_parallel(model, groups)
    pipeline = Pipeline(model, groups, (ROWS, LENGTH), schedule=schedule, micro_batch_tokens=1)
    pipeline.step(*batch)
    with waits_for_the_device() as places:
        pipeline.step(*batch)
    assert not places, places[0]


@pytest.mark.parametrize("attention", ["sdpa", "flash"])
def test_more_steps_of_the_starter_file_add_no_waits(rank, attention):
    inner_steps = runpy.run_path(str(STARTERS / "train_pp.py"))["inner_steps"]

    def count(steps):  # Four rows on four stages make micro-batches of one row.
        model, batches = make_model(), iter(torch.randint(51, (steps, ROWS, LENGTH + 1)))
        kernel = flash_attention(model) if attention == "flash" else nullcontext()
        with kernel, waits_for_the_device() as places:
            inner_steps(model, batches, None, steps, torch.device("cpu"))
        return len(places)

    count(1)  # It makes the groups.
    assert count(1) == count(3)


@pytest.mark.parametrize(
    "config",
    [{"model_type": "mistral", "sliding_window": LENGTH - 1}, {"attention": "eager"}],
    ids=["a window", "eager attention, chosen late"],
)
def test_attention_that_needs_its_mask_still_gets_it(rank, config):
    def choose(model):
        model.config._attn_implementation = config.get("attention", "sdpa")
        return nullcontext()

    train_and_compare(make_model(**config), groups_of(dp=2, pp=2), choose)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("axis", "dtype", "checkpointed"),
    [("dp", FP32, False), ("tp", BF16, True)],
    ids=str,
)
def test_compiled_stages_match_one_process_and_serve_a_second_model(
    rank, axis, dtype, checkpointed
):
    """Inductor is slow, so only one rank uses it. Its stage has layers and the loss."""
    from torch._dynamo.utils import counters

    def train():
        model = make_model(dtype, vocab_size=133)
        if checkpointed:
            enable = getattr(model, "activation_checkpointing_enable", None)
            (enable or model.gradient_checkpointing_enable)({"use_reentrant": False})
        options = {"schedule": "zero_bubble_h2", "compile": rank == 3, "layers_per_stage": (2, 2)}
        train_and_compare(model, groups_of(**{axis: 2, "pp": 2}), nullcontext, **options)

    torch.compiler.reset()
    counters.clear()
    with torch._inductor.config.patch(compile_threads=1):  # A daemon can't start a pool.
        train()
    # The norm, the gate and the loss's two passes.
    assert counters["stats"]["unique_graphs"] == (4 if rank == 3 else 0)
    assert not counters["graph_break"]
    with torch.compiler.set_stance("fail_on_recompile"):
        train()
