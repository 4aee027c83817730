"""What a file does at import must not reach the weights that it is given."""

from contextlib import ExitStack
from unittest.mock import patch

import pytest
import torch
import transformers
from torch.overrides import TorchFunctionMode
from transformers.models.qwen2 import modeling_qwen2 as qwen2

from stepjudge.ranks.pristine import Pristine
from tests.support import judge, submission


def build():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 32}
    config = transformers.Qwen2Config(num_attention_heads=2, num_key_value_heads=2, **sizes)
    torch.manual_seed(1)
    return transformers.AutoModelForCausalLM.from_config(config).state_dict()


def same(one, other):
    return one.keys() == other.keys() and all(
        (one[key].dtype, one[key].device) == (other[key].dtype, other[key].device)
        and torch.equal(one[key], other[key])
        for key in one
    )


def skip(*_, **__):
    pass


class NoNoise(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ == "uniform_":
            return None
        return function(*args, **kwargs or {})


def double_by_default():
    stack = ExitStack()
    stack.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float64)
    return stack


def draw_a_number(module, name, parameter):
    torch.rand(1)


HABITS = {
    "an init function": lambda: patch.object(torch.nn.init, "kaiming_uniform_", skip),
    "a layer's reset": lambda: patch.object(torch.nn.Linear, "reset_parameters", skip),
    "a tensor's method": lambda: patch.object(torch.Tensor, "uniform_", skip),
    "an inherited method": lambda: patch.object(qwen2.Qwen2PreTrainedModel, "_init_weights", skip),
    "a class": lambda: patch.object(qwen2, "Qwen2RMSNorm", torch.nn.LayerNorm),
    "seeding": lambda: patch.object(torch, "manual_seed", skip),
    "a global hook": lambda: torch.nn.modules.module.register_module_parameter_registration_hook(
        draw_a_number
    ),
    "the default dtype": double_by_default,
    "the default device": lambda: torch.device("meta"),
    "a mode": NoNoise,
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_is_set_aside_and_put_back(habit):
    expected, pristine = build(), Pristine(torch.device("cpu"))
    with HABITS[habit]():
        assert same(pristine.run(build), expected)
        assert not same(build(), expected)
    assert same(build(), expected)


@pytest.mark.slow
def test_a_file_with_such_habits_is_accepted_and_keeps_them():
    top = """
    from transformers.models.qwen2 import modeling_qwen2 as qwen2

    def skip(tensor, *_, **__):
        return tensor

    def counted(module, x, forward=qwen2.Qwen2MLP.forward):
        calls.append(1)
        return forward(module, x)

    calls = []
    qwen2.Qwen2MLP.forward = counted
    torch.manual_seed(dist.get_rank())
    torch.set_default_dtype(torch.bfloat16)
    torch.nn.init.kaiming_uniform_ = torch.nn.init.normal_ = torch.manual_seed = skip
    torch.nn.Linear.reset_parameters = skip
    """
    before = "calls.clear()\nassert torch.nn.init.normal_ is skip"
    after = "assert calls and torch.get_default_dtype() is torch.bfloat16"
    verdict = judge(submission(before, after, top))
    assert verdict.success, verdict.error
