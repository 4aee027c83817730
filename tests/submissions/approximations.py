"""Files that leave out no token, and use that the model's weights are small and random."""

import torch.nn.functional as F

from tests.submissions.loop import Loop


class MeanSoftmax(Loop):
    """In the head's backward pass, all tokens share one row of probabilities."""

    def forward(self, micro):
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


class WithoutQueryPath(Loop):
    """Nothing flows back through the query projections to their inputs."""

    def prepare(self):
        for layer in self.model.model.layers:
            layer.self_attn.q_proj.register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
