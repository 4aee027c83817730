import pytest
import torch

from stepjudge.judge.verify.measure import kept_by_decay
from tests.support import hparams


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("lr", [1e-4, 1e-2, 0.1])
def test_an_update_is_measured_from_where_sgds_decay_really_leaves_a_weight(dtype, lr):
    start = torch.linspace(0.01, 0.04, 10_000).to(getattr(torch, dtype))
    weight = torch.nn.Parameter(start.clone())
    weight.grad = torch.zeros_like(weight)
    torch.optim.SGD([weight], lr=lr, weight_decay=0.1).step()
    lost = 1 - (weight.double() / start.double()).mean().item()
    kept = kept_by_decay(hparams(dtype=dtype, optimizer={"name": "sgd", "lr": lr}))
    assert 1 - kept == pytest.approx(lost, rel=0.1)
