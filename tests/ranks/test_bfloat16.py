"""Each product against float64's, and against torch's own kernel where it must stay that."""

import pytest
import torch
import torch.nn.functional as F
from torch.profiler import profile

from stepjudge.ranks.bfloat16 import widen_matmuls
from stepjudge.ranks.torch_internals import scoped_library
from tests.support import hparams, judge, submission

SHAPES = {
    "mm": [(5, 64), (64, 7)],
    "bmm": [(2, 5, 64), (2, 64, 7)],
    "addmm": [(5, 7), (5, 64), (64, 7)],
    "baddbmm": [(2, 5, 7), (2, 5, 64), (2, 64, 7)],
    "addbmm": [(5, 7), (2, 5, 64), (2, 64, 7)],
    "addmv": [(5,), (5, 64), (64,)],
}


@pytest.fixture
def widened():
    with scoped_library("aten") as library:
        widen_matmuls(library)
        yield


def eighths(*shape):
    """Their products add up exactly in float32, and not in bfloat16."""
    return (torch.randint(-40, 40, shape, generator=torch.manual_seed(1)) / 8).bfloat16()


@pytest.mark.parametrize("name", SHAPES)
def test_every_form_of_a_product_is_rounded_once(name, widened):
    tensors, product = [eighths(*shape) for shape in SHAPES[name]], getattr(torch, name)
    options = {"alpha": 2, "beta": 0.5} if len(tensors) == 3 else {}
    exact = product(*(tensor.double() for tensor in tensors), **options)
    assert not torch.equal(exact, exact.bfloat16().double())
    results = [product(*tensors, **options)]
    for out in torch.empty(0, dtype=torch.bfloat16), torch.empty_like(results[0]):
        assert product(*tensors, **options, out=out) is out
        results.append(out)
    if options:
        getattr(tensors[0], f"{name}_")(*tensors[1:], **options)
        results.append(tensors[0])
    for result in results:
        torch.testing.assert_close(result, exact.bfloat16(), rtol=0, atol=0)


def test_a_layers_products_and_attention_run_in_float32(widened):
    def passes(dtype):
        x, weight = (eighths(*s).to(dtype).requires_grad_() for s in [(2, 2, 6, 8), (8, 8)])
        query = F.linear(x, weight / 16)
        output = F.scaled_dot_product_attention(query, x, x, attn_mask=eighths(6, 6).to(dtype))
        return output, *torch.autograd.grad(output.sum(), [x, weight])

    with profile(record_shapes=True) as profiled:
        narrow = passes(torch.bfloat16)
    # A hook converts its arguments, so only its call has such children.
    kernels = [e for e in profiled.events() if e.name == "aten::mm" or "_for_cpu" in e.name]
    assert len(kernels) == 5
    assert all("aten::to" in [child.name for child in event.cpu_children] for event in kernels)
    for result, exact in zip(narrow, passes(torch.float64), strict=True):
        assert result.dtype == torch.bfloat16
        assert (result - exact).norm() < 0.03 * exact.norm()


def test_other_tensors_are_left_to_torch(widened):
    narrow = eighths(3, 3)
    assert (narrow.double() @ narrow.double()).dtype == torch.float64
    assert (narrow.to("meta") @ narrow.to("meta")).is_meta
    with pytest.raises(RuntimeError, match="dtype"):
        narrow @ narrow.float()
    with pytest.raises(RuntimeError, match="dtype"):
        torch.mm(narrow, narrow, out=torch.empty(3, 3))


def test_ranks_multiply_so_and_are_scored_against_the_float32_peak():
    check = """
    a, b = torch.randn(2, 256, 2048).bfloat16()
    assert torch.equal(a @ b.T, (a.float() @ b.float().T).bfloat16()) or a.dtype != model.dtype
    """
    one_rank = {"docker": {"num_gpus": 1}}
    wide = judge(submission(check + "return"), hparams(**one_rank))
    narrow = judge(submission(check + "return"), hparams(dtype="bfloat16", **one_rank))
    assert narrow.error_code == "invalid_return_type", narrow.error
    assert narrow.diagnostics.peak_tflops == wide.diagnostics.peak_tflops
    assert "bfloat16 multiplied in float32" in narrow.diagnostics.software


@pytest.mark.parametrize("lr", [0.5, torch.tensor(0.5)], ids=["number", "tensor"])
def test_fused_sgd_moves_every_weight_and_rounds_it_once(lr, widened):
    weight = torch.nn.Parameter(eighths(1003))
    weight.grad = eighths(1003).flip(0)
    exact = weight.double() * (1 - 0.5 / 16) - 0.5 * weight.grad.double()
    torch.optim.SGD([weight], lr=lr, weight_decay=1 / 16, fused=True).step()
    assert torch.equal(weight, exact.bfloat16())
