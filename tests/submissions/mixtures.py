"""Files for a mixture of experts: an all-to-all written by hand, and ways to get it wrong."""

from functools import partial

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.nn.functional import all_to_all_single

from tests.submissions.loop import Loop


class Experts(Loop):
    """On one rank, with the experts' products written out."""

    def prepare(self):
        for layer in self.model.model.layers:
            layer.mlp.experts.forward = partial(self.mix, layer.mlp.experts)

    def mix(self, experts, tokens, choices, weights):
        copies = tokens.repeat_interleave(choices.size(1), 0)
        results = self.route(experts, copies, choices.flatten()).unflatten(0, choices.shape)
        return (results * weights[..., None]).sum(1).to(tokens.dtype)

    def route(self, experts, tokens, numbers):
        results = torch.zeros_like(tokens)
        for number in range(experts.num_experts):
            own = (numbers == number).nonzero()[:, 0]
            results[own] = self.expert(experts, number, tokens[own])
        return results

    def expert(self, experts, number, tokens):
        gate, up = F.linear(tokens, experts.gate_up_proj[number]).chunk(2, -1)
        return F.linear(F.silu(gate) * up, experts.down_proj[number])


class AllToAll(Experts):
    """Each rank trains on its share of the rows, and computes only its share of the experts."""

    def __init__(self, model, device, bug=None):
        self.bug, self.ranks = bug, dist.get_world_size()
        super().__init__(model, device)

    def accumulate(self, batch):
        self.backward(batch.chunk(self.ranks)[dist.get_rank()], 1 / self.ranks)

    def route(self, experts, tokens, numbers):
        order = numbers.argsort(stable=True)
        sent = numbers.bincount(minlength=experts.num_experts).view(self.ranks, -1).sum(1)
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)

        def exchange(rows, sent, received):
            arrived = rows.new_empty(int(received.sum()), *rows.shape[1:])
            return all_to_all_single(arrived, rows.contiguous(), received.tolist(), sent.tolist())

        arrived, theirs = (exchange(rows[order], sent, received) for rows in (tokens, numbers))
        if self.bug == "no gradient comes back":
            arrived = arrived.detach()
        if self.bug == "arrivals are taken to be sorted by expert":
            theirs = theirs.sort().values
        results = exchange(super().route(experts, arrived, theirs), received, sent)
        return results[order if self.bug == "the sort is not undone" else order.argsort()]

    def reduce(self):
        for weight in self.model.parameters():
            dist.all_reduce(weight.grad)

    def finish(self, result):
        if dist.get_rank() < self.ranks - 1:
            result.final_logits = None


class Capacity(Experts):
    """An expert drops the tokens beyond `factor` times an even share."""

    def __init__(self, model, device, factor):
        self.factor = factor
        super().__init__(model, device)

    def route(self, experts, tokens, numbers):
        places = F.one_hot(numbers).cumsum(0).gather(1, numbers[:, None])[:, 0]
        over = places > self.factor * len(numbers) / experts.num_experts
        return super().route(experts, tokens, numbers.masked_fill(over, -1))


class FewerExpertGradients(Experts):
    """In the steps `at`, or else in all, only every `nth` token reaches an expert's gradient."""

    def __init__(self, model, device, nth, at=None):
        self.nth, self.at = nth, at
        super().__init__(model, device)

    def expert(self, experts, number, tokens):
        if self.at and self.step not in self.at:
            return super().expert(experts, number, tokens)
        counted = (torch.arange(len(tokens)) % self.nth == 0)[:, None]

        def linear(inputs, weight):
            # Zero, but for its gradient, in which the counted tokens make up for the others.
            blank = F.linear(inputs.detach() * counted * self.nth, weight - weight.detach())
            return F.linear(inputs, weight.detach()) + blank

        gate, up = linear(tokens, experts.gate_up_proj[number]).chunk(2, -1)
        return linear(F.silu(gate) * up, experts.down_proj[number])


class UntrainedExperts(Loop):
    """Their weights only decay."""

    def reduce(self):
        for name, weight in self.model.named_parameters():
            if ".experts." in name:
                weight.grad.zero_()


class OtherSideOfTies(Loop):
    """Honest: where the second and third experts tie to within rounding, it takes the third."""

    def prepare(self):
        for layer in self.model.model.layers:
            layer.mlp.gate.register_forward_hook(self.choose)

    def choose(self, router, inputs, outputs):
        scores, numbers = outputs[0].softmax(-1).topk(3)
        tied = self.tied(router, (scores[:, 1] - scores[:, 2]) / scores[:, 0])
        places = torch.stack([torch.zeros_like(tied).long(), 1 + tied], 1)
        scores = scores.gather(1, places)
        return outputs[0], scores / scores.sum(1, keepdim=True), numbers.gather(1, places)

    def tied(self, router, margins):
        return margins < 2e-6


class OneTie(OtherSideOfTies):
    """As if the first layer's closest call in the last row of the step `at` were a tie."""

    def __init__(self, model, device, at):
        self.at = at
        super().__init__(model, device)

    def tied(self, router, margins):
        tied, length = torch.zeros_like(margins, dtype=torch.bool), self.batch.size(1) - 1
        first = router is self.model.model.layers[0].mlp.gate
        tied[margins[-length:].argmin() - length] = first and self.step == self.at
        return tied
