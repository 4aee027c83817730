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


def through_int8(tensor):
    """With one scale for each row."""
    wide = tensor.float()
    scale = wide.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
    return ((wide / scale).round() * scale).to(tensor.dtype)


class Int8Gradients(Loop):
    def reduce(self):
        for weight in self.model.parameters():
            weight.grad.copy_(through_int8(weight.grad))


class Int8Link(torch.autograd.Function):
    @staticmethod
    def forward(context, hidden):
        return through_int8(hidden)

    @staticmethod
    def backward(context, deltas):
        return through_int8(deltas)


def send_int8(layers):
    """Activations and their gradients cross the three boundaries of four stages in int8."""
    for stage in (1, 2, 3):
        last = layers[stage * len(layers) // 4 - 1]
        last.register_forward_hook(lambda module, inputs, hidden: Int8Link.apply(hidden))


class Int8Activations(Loop):
    def prepare(self):
        send_int8(self.model.model.layers)


class Int8AndFp8(Int8Activations, Fp8Gradients):
    """All that crosses a link is compressed."""
