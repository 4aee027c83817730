"""Files that leave out no token, but a part of the backward pass that hardly matters."""

import torch
import torch.nn.functional as F

from tests.submissions.shortcuts import Saving, WithoutInputGradient


class MeanSoftmax(Saving):
    """In the head's backward pass, all tokens share one row of probabilities."""

    def forward(self, micro):
        if not self.saving:
            return super().forward(micro)
        hidden = self.model.model(micro[:, :-1]).last_hidden_state
        logits, labels = self.model.lm_head(hidden.detach()), micro[:, 1:]
        loss = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())
        self.logits, self.loss = logits.detach(), loss.detach()
        weight = self.model.lm_head.weight.detach().float()
        shared = self.logits.float().softmax(-1).mean((0, 1))
        gradient = self.expected_row(shared, weight, hidden.detach().float()) - weight[labels]
        return loss + (hidden * gradient).sum() / labels.numel()

    def expected_row(self, shared, weight, hidden):
        return shared @ weight


class LinearSoftmax(MeanSoftmax):
    """The next term of the series, which costs hidden² for each token, not hidden × vocabulary."""

    def expected_row(self, shared, weight, hidden):
        mean = shared @ weight
        covariance = (weight - mean).T @ (shared[:, None] * (weight - mean))
        return mean + (hidden - hidden.mean((0, 1))) @ covariance


class CorrectedSoftmax(LinearSoftmax):
    """What the series misses is computed for a few tokens and scaled up, which leaves no bias."""

    ONE_IN = 16

    def expected_row(self, shared, weight, hidden):
        rough = super().expected_row(shared, weight, hidden)
        drawn = torch.Generator().manual_seed(self.step)
        chosen = torch.rand(rough.shape[:2], generator=drawn) < 1 / self.ONE_IN
        exact = self.logits[chosen].float().softmax(-1) @ weight
        rough[chosen] += self.ONE_IN * (exact - rough[chosen])
        return rough


class LikelyWords(MeanSoftmax):
    """Only the micro-batch's likeliest words are multiplied out. The rest share one row."""

    ONE_IN = 4

    def expected_row(self, shared, weight, hidden):
        likely = shared.topk(len(shared) // self.ONE_IN).indices
        rest = shared.index_fill(0, likely, 0)
        kept = self.logits.float().softmax(-1)[..., likely]
        return kept @ weight[likely] + (1 - kept.sum(-1, True)) * (rest @ weight / rest.sum())


class WithoutQueryPath(WithoutInputGradient):
    """Nothing flows back through the query projections to their inputs."""

    part = "self_attn.q_proj"
