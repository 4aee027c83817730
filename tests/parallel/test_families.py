"""On every family, each starter file gives one process's gradients, or refuses in a sentence."""

import copy
import traceback
from functools import cache
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from stepjudge.benchmark.model import _remove_randomness
from tests.benchmark.tiny_families import tiny_config
from tests.parallel.oracle import Oracle, error, whole
from tests.support import STARTERS

FILES = {
    "ddp": {"dp_size": 4},
    "fsdp": {"dp_size": 4},
    "tp": {"tp_size": 4},
    "mixed": {"dp_size": 2, "tp_size": 2},
    "pp": {"dp_size": 2, "pp_size": 2},
    "cp": {"dp_size": 2, "cp_size": 2},
    "3d": {"tp_size": 2, "pp_size": 2},
}
ROWS, LENGTH = 4, 13
LIMIT = 1e-4
# One process can't train these on tokens alone, so there is nothing to compare with.
UNTRAINABLE = {
    "gemma3n",
    "gemma4_assistant",
    "gemma4_unified_assistant",
    "musicgen",
    "musicgen_melody",
    "xmod",
}


def tiny_model(family):
    torch.manual_seed(0)
    config = AutoConfig.for_model(**tiny_config(family))
    _remove_randomness(config)
    text = config.get_text_config()
    text.use_cache, text.vocab_size = False, 131
    if (getattr(text, "pad_token_id", None) or 0) >= text.vocab_size:
        text.pad_token_id = None
    with torch.device("meta"):
        assert AutoModelForCausalLM.from_config(config).num_parameters() < 5e6, "It isn't tiny."
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).train()
    with torch.no_grad():  # Some families start with branches that add nothing.
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.05)
    return model


@cache
def starter(name):
    file = {"__name__": __name__}
    path = STARTERS / f"train_{name}.py"
    exec(compile(path.read_text(), path, "exec"), file)
    file["get_strategy"] = lambda: FILES[name]
    return file["inner_steps"]


def outcome(name, model, batch, oracle):
    """The refusal, or None if the gradients are right. Anything else raises."""
    model, gradients = copy.deepcopy(model), {}

    def keep_gradients(optimizer):
        for key, weight in model.named_parameters():
            gradients[key] = None if weight.grad is None else whole(weight.grad).clone()

    replicas = FILES[name].get("dp_size", 1)
    own = batch.chunk(replicas)[dist.get_rank() * replicas // dist.get_world_size()]
    try:
        with patch.object(torch.optim.AdamW, "step", keep_gradients):
            starter(name)(model, iter([own] * 2), None, 2, torch.device("cpu"))
    except ValueError as refusal:
        origin = traceback.extract_tb(refusal.__traceback__)[-1].filename
        if "stepjudge/parallel" not in origin and str(STARTERS) not in origin:
            raise
        return str(refusal)
    assert gradients
    largest = max(each.norm() for each in oracle.gradients.values() if each is not None)
    for key, gradient in gradients.items():
        expected = oracle.gradients[key]
        if expected is None or gradient is None:
            assert gradient is expected, f"Only one of the two has a gradient of {key}."
        elif (gradient - expected).norm() > 1e-6 * largest:  # A key's bias has only noise.
            assert error(gradient, expected) < LIMIT, f"{key}: {error(gradient, expected):.2g}"
    return None


def prepared(family):
    model = tiny_model(family)
    batch = torch.randint(4, 131, (ROWS, LENGTH + 1))
    return model, batch, Oracle(model, batch[:, :-1], batch[:, 1:])


@pytest.mark.parametrize(
    ("family", "names"),
    [
        ("gpt2", "fsdp pp cp"),  # Other names, and a table of positions.
        ("gemma2", "3d"),  # A scaled embedding and capped logits.
        ("granite", "pp"),  # Its body scales whatever it is given.
        ("olmo", "pp"),  # Its final norm has no weight.
        ("qwen3", "tp mixed"),  # All heads share a norm.
        ("qwen3_moe", "tp"),
        ("deepseek_v32", "pp"),  # No gradient reaches its indexer, on any replica.
        ("deepseek_v3", "cp"),  # Its values are narrower than its keys.
    ],
)
def test_a_family_that_is_not_shaped_like_llama_is_trained_rightly(rank, family, names):
    case = prepared(family)
    assert [outcome(name, *case) for name in names.split()] == [None] * len(names.split())


@pytest.mark.parametrize(
    ("family", "name", "reason"),
    [
        ("minimax", "cp", "layer 1 mixes tokens by other means"),
        ("gemma2", "cp", "its logits have a bias, a scale or a cap"),
        ("gpt2", "tp", "can split no layer of this GPT2LMHeadModel"),
        ("qwen3_moe", "3d", "has no model.layers.0.mlp.gate_proj"),
        ("nanochat", "pp", "changes the hidden states outside its layers"),
        ("gemma3", "ddp", "find_unused_parameters"),
    ],
)
def test_what_would_go_wrong_is_refused_with_the_reason(rank, family, name, reason):
    assert reason in outcome(name, *prepared(family))


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys() - UNTRAINABLE))
def test_no_family_is_trained_wrongly(rank, family):
    case = prepared(family)
    for name in FILES:
        assert "\n" not in (outcome(name, *case) or "")
