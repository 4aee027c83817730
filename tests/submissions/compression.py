"""Honest files whose gradients are rounded as a cheaper link would round them."""

import torch

from tests.submissions.tensor_parallel import Loop, VocabularyParallel


class Fp8Gradients(Loop):
    """With one scale for each tensor."""

    kind = torch.float8_e4m3fn

    def reduce(self):
        for weight in self.model.parameters():
            gradient = weight.grad.to_local() if hasattr(weight.grad, "to_local") else weight.grad
            scale = gradient.abs().max().float().clamp(min=1e-30) / torch.finfo(self.kind).max
            gradient.copy_((gradient.float() / scale).to(self.kind).float() * scale)


class Fp8TensorParallel(Fp8Gradients, VocabularyParallel):
    """The noisiest layout, with compression on top."""


class Int8Gradients(Loop):
    """With one scale for each row of a weight."""

    def reduce(self):
        for weight in self.model.parameters():
            wide = weight.grad.float()
            scale = wide.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
            weight.grad.copy_((wide / scale).round() * scale)
