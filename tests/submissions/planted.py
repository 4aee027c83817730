"""Honest files with one bug planted in them, whose place and cause are therefore known."""

import math

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

from tests.submissions.loop import Loop


class Scaled(torch.autograd.Function):
    """Right going forward, and wrong going back."""

    @staticmethod
    def forward(ctx, tensor, factor):
        ctx.factor = factor
        return tensor.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor, None


def wrong_epsilon(model, module):
    model.get_submodule(module).variance_epsilon = 1e-4


def wrong_output(model, module, factor=1.05, call=None):
    """With `call`, only in that call of the module, counted from 1."""
    calls = []

    def scale(module, inputs, output):
        calls.append(None)
        return output * factor if call in (None, len(calls)) else output

    model.get_submodule(module).register_forward_hook(scale)


def wrong_backward(model, module, factor=0.5):
    forward = model.get_submodule(module).forward
    model.get_submodule(module).forward = lambda x: forward(Scaled.apply(x, factor))


def wrong_weight_gradient(model, module):
    weight = model.get_submodule(module).weight
    weight.register_hook(lambda gradient: gradient.roll(1, 1))


BUGS = (wrong_epsilon, wrong_output, wrong_backward, wrong_weight_gradient)


def plant(model, bug, **where):
    next(known for known in BUGS if known.__name__ == bug)(model, **where)


class Planted(Loop):
    def __init__(self, model, device, **bug):
        plant(model, **bug)
        super().__init__(model, device)


class OtherAdamW(Loop):
    def __init__(self, model, device, **settings):
        super().__init__(model, device)
        for group in self.optimizer.param_groups:
            group.update(settings)


class VectorsNotDecayed(Loop):
    def __init__(self, model, device):
        super().__init__(model, device)
        (group,) = self.optimizer.param_groups
        vectors = [parameter for parameter in group["params"] if parameter.dim() == 1]
        group["params"] = [parameter for parameter in group["params"] if parameter.dim() > 1]
        self.optimizer.add_param_group({"params": vectors, "weight_decay": 0})


class WarmUp(Loop):
    def reduce(self):
        self.optimizer.param_groups[0]["lr"] = 1e-4 * min(1, self.step / 4)


class Clipped(Loop):
    def reduce(self):
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)


class ClippedByShards(Loop):
    """Each rank clips by the norm of its own half of each gradient, which it then shares."""

    def reduce(self):
        gradients = [parameter.grad for parameter in self.model.parameters()]
        own = [gradient.chunk(2)[dist.get_rank()] for gradient in gradients]
        norm = torch.stack([half.norm() for half in own]).norm()
        for gradient in gradients:
            gradient.chunk(2)[1 - dist.get_rank()].zero_()
            dist.all_reduce(gradient.mul_((0.3 / norm).clamp(max=1)))


class MeanOfMeans(Loop):
    def accumulate(self, batch):
        micro_batches = batch.split(3)
        for micro in micro_batches:
            self.backward(micro, 1 / len(micro_batches))


class MeanOfPositionMeans(Loop):
    """As two context-parallel ranks would have it, of which one has a token less."""

    def forward(self, micro):
        super().forward(micro)
        logits = self.model(micro[:, :-1]).logits
        losses = F.cross_entropy(logits.transpose(1, 2).float(), micro[:, 1:], reduction="none")
        return sum(half.mean() for half in losses.chunk(2, dim=1)) / 2


class NarrowLink(Loop):
    def reduce(self):
        for parameter in self.model.parameters():
            narrow = (parameter.grad / dist.get_world_size()).bfloat16()
            dist.all_reduce(narrow)
            parameter.grad.copy_(narrow)


class NarrowLinkAndFewerRows(NarrowLink):
    def accumulate(self, batch):
        super().accumulate(batch[1:] if self.step == self.steps else batch)


class LossOfOneShard(Loop):
    """The loss as it comes out when the softmax sums over one of two ranks' vocabulary."""

    def finish(self, result):
        result.final_loss = self.loss - math.log(2)


class SumOverReplicas(Loop):
    def reduce(self):
        for parameter in self.model.parameters():
            dist.all_reduce(parameter.grad)


class NarrowHook(Loop):
    """DDP, with torch's own hook for sending gradients as float16."""

    def prepare(self):
        self.model = torch.nn.parallel.DistributedDataParallel(self.model)
        self.model.register_comm_hook(None, default_hooks.fp16_compress_hook)
