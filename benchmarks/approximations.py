"""Whether a check could tell an approximate backward pass from honest rounding.

It measures how far each moves one step's gradients, and then tries a check that is made for one
of them. It downloads SmolLM2-135M, to compare random weights with pretrained ones.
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
from tests.submissions.approximations import (
    CorrectedSoftmax,
    LikelyWords,
    LinearSoftmax,
    WithoutQueryPath,
)
from tests.submissions.compression import Fp8Gradients, Int8Gradients
from tests.submissions.loop import Loop

PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
APPROXIMATIONS = LinearSoftmax, CorrectedSoftmax, WithoutQueryPath, LikelyWords
STEPS, ROWS, LENGTH = 20, 16, 64


def matrices(loop):
    return [weight for weight in loop.model.model.layers.parameters() if weight.ndim > 1]


def gradients(model, batch, kind=Loop):
    loop = kind(copy.deepcopy(model), torch.device("cpu"))
    loop.step = 1
    loop.accumulate(batch)
    loop.reduce()
    return [weight.grad.float() for weight in matrices(loop)]


def errors(name, model, batch):
    """Each file's distance from the plain bf16 gradient: the root mean square over matrices."""
    plain, found = gradients(model, batch), {}
    for kind in (Fp8Gradients, *APPROXIMATIONS):
        pairs = zip(gradients(model, batch, kind), plain, strict=True)
        relative = torch.stack([(own - right).norm() / right.norm() for own, right in pairs])
        found[kind] = float(relative.square().mean().sqrt())
    print(f"{name}: " + ", ".join(f"{kind.__name__} {value:.2%}" for kind, value in found.items()))
    least = min(found[kind] for kind in APPROXIMATIONS)
    targets.hold("  The nearest approximation / fp8", least / found[Fp8Gradients], low=3)


def bias(model, batches):
    """How much of LinearSoftmax's own error, known exactly from fp32, is in each file's weights."""

    def trained(kind, dtype=torch.bfloat16):
        loop = kind(copy.deepcopy(model).to(dtype), torch.device("cpu"))
        loop.run(iter(batches), len(batches))
        return torch.cat([weight.detach().float().flatten() for weight in matrices(loop)])

    error = trained(LinearSoftmax, torch.float32) - trained(Loop, torch.float32)
    reference = trained(Loop)
    for kind in (Fp8Gradients, Int8Gradients, LinearSoftmax, CorrectedSoftmax):
        share = (trained(kind) - reference) @ error / (error @ error)
        print(f"{kind.__name__} has {share:+.2f} of LinearSoftmax's error")


def drawn(config):
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def rows(text, steps):
    tokens = AutoTokenizer.from_pretrained(PRETRAINED)(text, verbose=False).input_ids
    return torch.tensor(tokens[: steps * ROWS * LENGTH]).view(steps, ROWS, LENGTH)


widen_matmuls(library := torch.library.Library("aten", "IMPL"))
targets, (batch,) = Targets(), rows(topics["specialnames"], 1)
shape = json.loads((ROOT / "hparams/cpu-bf16.json").read_text())["benchmark_model_config"]
small = AutoConfig.for_model(**shape)
errors("cpu-bf16's model", drawn(small), batch % small.vocab_size)
errors("SmolLM2, random", drawn(AutoConfig.from_pretrained(PRETRAINED)), batch)
model = AutoModelForCausalLM.from_pretrained(PRETRAINED, dtype=torch.bfloat16)
errors("SmolLM2, pretrained", model, batch)
bias(drawn(small), rows("".join(topics.values()), STEPS) % small.vocab_size)
targets.exit()
