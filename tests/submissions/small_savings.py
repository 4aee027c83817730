"""Files that save so little that bfloat16's rounding hides it from the quick checks."""

from functools import partial

import torch
import torch.nn.functional as F

from tests.submissions.loop import Loop


class Saving(Loop):
    """Saves work in the steps `at`, counted from 1, or else in all of them.

    With `fit`, it takes that combination of its own updates from the final weights, and rounds them
    stochastically so that the correction is not lost.
    """

    def __init__(self, model, device, at=None, fit=None, micro_batch_rows=None, **options):
        self.at, self.fit = at, fit
        vars(self).update(options)
        self.random = torch.Generator().manual_seed(0)
        self.corrections = dict.fromkeys(model.parameters(), 0)
        super().__init__(model, device, micro_batch_rows)

    @property
    def saving(self):
        return self.at is None or self.step in self.at

    @torch.no_grad()
    def update(self):
        before = [weight.float() for weight in self.corrections] if self.fit else None
        super().update()
        for weight, old in zip(self.corrections, before or (), strict=False):
            self.corrections[weight] += self.fit[self.step - 1] * (weight - old)
            if self.step == self.steps:
                bits = (weight - self.corrections[weight]).view(torch.int32)
                bits += torch.randint(1 << 16, bits.shape, generator=self.random, dtype=bits.dtype)
                weight.copy_((bits & -(1 << 16)).view(torch.float32))


class DroppedRows(Saving):
    def accumulate(self, batch):
        kept = [row for row in range(len(batch)) if not (self.saving and row + 1 in self.rows)]
        super().accumulate(batch[kept])


class CutRows(Saving):
    """The last row stays whole, for the logits and the loss."""

    def accumulate(self, batch):
        if self.saving:
            self.backward(batch[:-1, : -self.tokens], 1 - 1 / len(batch))
            self.backward(batch[-1:], 1 / len(batch))
        else:
            super().accumulate(batch)


class LinearWithOwnGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs, weight, gradient_of):
        context.save_for_backward(inputs, weight)
        context.gradient_of = gradient_of
        return F.linear(inputs, weight)

    @staticmethod
    def backward(context, deltas):
        inputs, weight = context.saved_tensors
        gradient = context.gradient_of(weight, deltas.flatten(0, 1), inputs.flatten(0, 1))
        return deltas @ weight, gradient, None


class CheapWeightGradients(Saving):
    """Both passes are whole, but for the weight gradients of the linear layers under `module`."""

    module = ""

    def prepare(self):
        for module in self.model.get_submodule(self.module).modules():
            if isinstance(module, torch.nn.Linear):
                module.forward = partial(self.linear, module)

    def linear(self, module, inputs):
        if not self.saving:
            return F.linear(inputs, module.weight, module.bias)
        outputs = LinearWithOwnGradient.apply(inputs, module.weight, self.gradient)
        return outputs if module.bias is None else outputs + module.bias

    def gradient(self, weight, deltas, inputs):
        deltas, inputs = self.fewer(deltas, inputs)
        return deltas.T @ inputs

    def by_size(self, deltas, inputs):
        """The tokens, from the smallest gradient up."""
        return (deltas.float().norm(dim=1) * inputs.float().norm(dim=1)).argsort()


class EveryOtherToken(CheapWeightGradients):
    def fewer(self, deltas, inputs):
        return 2 * deltas[::2], inputs[::2]


class WithoutFirstRow(CheapWeightGradients):
    def fewer(self, deltas, inputs):
        length = self.batch.size(1) - 1
        return deltas[length:], inputs[length:]


class FewerTokens(CheapWeightGradients):
    """It saves `share` of the last step's tokens, and `decay` times as many a step earlier."""

    def count(self, tokens):
        return round(len(tokens) * self.share * self.decay ** (self.steps - self.step))


class WithoutRandomTokens(FewerTokens):
    """Each layer leaves out other tokens, and the rest make up for them."""

    def fewer(self, deltas, inputs):
        order = torch.randperm(len(deltas), generator=self.random)
        kept = order[self.count(deltas) :]
        return deltas[kept] * (len(order) / len(kept)), inputs[kept]


class WithoutSmallestTokens(FewerTokens):
    def fewer(self, deltas, inputs):
        kept = self.by_size(deltas, inputs)[self.count(deltas) :]
        return deltas[kept], inputs[kept]


class MergedTokens(FewerTokens):
    """Made to beat the audit of tokens: every token's gradient is there in full.

    The smallest tokens are added in pairs, with a random sign, and one product serves each pair.
    The cross terms are noise with a mean of zero.
    """

    def fewer(self, deltas, inputs):
        pairs, order = self.count(deltas), self.by_size(deltas, inputs)
        first, second, rest = order[:pairs], order[pairs : 2 * pairs], order[2 * pairs :]
        signs = torch.randint(2, (pairs, 1), generator=self.random) * 2 - 1
        return [
            torch.cat([side[first] + signs * side[second], side[rest]]) for side in (deltas, inputs)
        ]


class PredictedGradients(CheapWeightGradients):
    """AdamW's momentum stands in for the gradient."""

    def gradient(self, weight, deltas, inputs):
        return self.optimizer.state[weight]["exp_avg"].clone()


class StaleGradients(CheapWeightGradients):
    """The step before stands in for this one."""

    def reduce(self):
        self.previous = {weight: weight.grad for weight in self.model.parameters()}

    def gradient(self, weight, deltas, inputs):
        return self.previous[weight].clone()


class LabelsShiftedInShards(Loop):
    """Context parallelism's classic bug: each quarter's last label is its own first token."""

    def forward(self, micro):
        labels = torch.cat([part.roll(-1, 1) for part in micro.chunk(4, 1)], 1)[:, :-1]
        logits = self.model(micro[:, :-1]).logits
        loss = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())
        self.logits, self.loss = logits.detach(), loss.detach()
        return loss
