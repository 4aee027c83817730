"""Models on which honest files would disagree, or which can't train on tokens, are refused."""

import pytest
import torch
from transformers.models.qwen2.modeling_qwen2 import Qwen2MLP

from stepjudge.benchmark.probe import Unjudgeable
from tests.benchmark.models import QWEN
from tests.benchmark.tiny_families import tiny_config

MLP = Qwen2MLP.forward


def only_some_tokens(mlp, x):
    chosen = x[..., 0] > 0
    return x.index_put((chosen,), MLP(mlp, x[chosen]))


def without_a_backward_pass(mlp, x):
    return MLP(mlp, x).sigmoid().mul_(2)


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda mlp, x: MLP(mlp, x + 1e-6 * x.roll(-1, 1)), "depend on later tokens"),
        (lambda mlp, x: MLP(mlp, x + x.roll(-1, 1).detach()), "depend on later tokens"),
        (lambda mlp, x: MLP(mlp, x + 1e-6 * x.mean(0)), "depend on the other rows"),
        (lambda mlp, x: MLP(mlp, x + x.mean(0).detach()), "depend on the other rows"),
        (lambda mlp, x: MLP(mlp, x + torch.randn_like(x)), "give different logits"),
        (only_some_tokens, "varies from token to token"),
        (without_a_backward_pass, r"can't run forward and backward .* inplace"),
    ],
)
def test_a_layer_that_cannot_be_judged(describe, monkeypatch, forward, reason):
    monkeypatch.setattr(Qwen2MLP, "forward", forward)
    with pytest.raises(Unjudgeable, match=reason):
        describe(QWEN)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_encoder_is_refused_until_it_is_made_a_decoder(describe, dtype):
    with pytest.raises(Unjudgeable, match='"is_decoder": true'):
        describe(tiny_config("bert") | {"is_decoder": False}, dtype=dtype)
    assert describe(tiny_config("bert") | {"is_decoder": True}, dtype=dtype).attention_width == 128


def test_a_model_that_needs_more_than_tokens(describe):
    with pytest.raises(Unjudgeable, match=r"on tokens alone .*language unknown"):
        describe(tiny_config("xmod"))
