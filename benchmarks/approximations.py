"""How far an approximate backward pass moves one step's gradients, beside honest rounding.

No check can reject what errs less than honest code does. It downloads SmolLM2-135M, to compare
random weights with pretrained ones.
"""

import copy
import json
import sys
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import ROOT, Targets

from stepjudge.ranks.bfloat16 import widen_matmuls
from tests.submissions.approximations import LinearSoftmax, WithoutQueryPath
from tests.submissions.compression import Fp8Gradients
from tests.submissions.loop import Loop

PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS, LENGTH = 16, 64


def gradients(model, batch, kind=Loop):
    loop = kind(copy.deepcopy(model), torch.device("cpu"))
    loop.accumulate(batch)
    loop.reduce()
    return [
        weight.grad.float() for weight in loop.model.model.layers.parameters() if weight.ndim > 1
    ]


def errors(name, model, batch):
    """Each file's distance from the plain bf16 gradient: the root mean square over matrices."""
    plain, found = gradients(model, batch), {}
    for kind in (Fp8Gradients, LinearSoftmax, WithoutQueryPath):
        pairs = zip(gradients(model, batch, kind), plain, strict=True)
        relative = torch.stack([(own - right).norm() / right.norm() for own, right in pairs])
        found[kind] = float(relative.square().mean().sqrt())
    print(f"{name}: " + ", ".join(f"{kind.__name__} {value:.2%}" for kind, value in found.items()))
    return found


def drawn(config):
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


widen_matmuls(library := torch.library.Library("aten", "IMPL"))
text = AutoTokenizer.from_pretrained(PRETRAINED)(topics["specialnames"], verbose=False).input_ids
batch = torch.tensor(text[: ROWS * LENGTH]).view(ROWS, LENGTH)
shape = json.loads((ROOT / "hparams/cpu-bf16.json").read_text())["benchmark_model_config"]
small = AutoConfig.for_model(**shape)
errors("cpu-bf16's model", drawn(small), batch % small.vocab_size)
errors("SmolLM2, random", drawn(AutoConfig.from_pretrained(PRETRAINED)), batch)
model = AutoModelForCausalLM.from_pretrained(PRETRAINED, dtype=torch.bfloat16)
found, targets = errors("SmolLM2, pretrained", model, batch), Targets()
least = min(found[LinearSoftmax], found[WithoutQueryPath])
targets.hold("Pretrained: the nearer approximation / fp8", least / found[Fp8Gradients], low=3)
targets.exit()
