"""Files that train every token, but leave out a part of the model's own arithmetic."""

from functools import partial

import torch
import torch.nn.functional as F
from transformers import AttentionInterface

from tests.submissions.small_savings import Saving


class InLayers(Saving):
    """It changes `part` of the blocks `layers`, or of all of them, in the steps that save."""

    layers = None

    def prepare(self):
        for index, block in enumerate(self.model.model.layers):
            if self.layers is None or index in self.layers:
                module = block.get_submodule(self.part)
                module.forward = partial(self.either, module, module.forward)

    def either(self, module, whole, *inputs, **options):
        cheap = partial(self.cheap, module, whole)
        return (cheap if self.saving else whole)(*inputs, **options)


class WithoutInputGradient(InLayers):
    """The part's weights get their gradients, and nothing flows back to its input."""

    def cheap(self, module, whole, *inputs, **options):
        if "hidden_states" in options:
            options["hidden_states"] = options["hidden_states"].detach()
        return whole(*(tensor.detach() for tensor in inputs), **options)


class WithoutOutput(InLayers):
    """A projection's forward product is left out. Its backward pass is whole."""

    def cheap(self, module, whole, inputs):
        outputs = whole(inputs)
        return outputs - outputs.detach()


class FewerNeuronsBackward(InLayers):
    """An MLP's input gradient comes from a `share` of its neurons."""

    part = "mlp"

    def cheap(self, module, whole, inputs):
        kept = round(self.share * module.intermediate_size)

        def project(linear):
            first, rest = linear.weight[:kept], linear.weight[kept:]
            return torch.cat([F.linear(inputs, first), F.linear(inputs.detach(), rest)], -1)

        return module.down_proj(module.act_fn(project(module.gate_proj)) * project(module.up_proj))


class SampledNeuronsBackward(FewerNeuronsBackward):
    """Those neurons count for all, so the gradient keeps its size along the true one."""

    def cheap(self, module, whole, inputs):
        scaled = inputs.clone()
        scaled.register_hook(lambda deltas: deltas / self.share)
        return super().cheap(module, whole, scaled)


class OtherAttention(Saving):
    """The blocks `layers`, or all of them, attend in another way in the steps that save."""

    layers = None

    def prepare(self):
        AttentionInterface.register("other", self.attend)
        self.model.set_attn_implementation("other")

    def attend(self, module, query, key, value, attention_mask, **options):
        key, value = (
            part.repeat_interleave(module.num_key_value_groups, 1) for part in (key, value)
        )
        saves = self.saving and (self.layers is None or module.layer_idx in self.layers)
        return (self.cheap if saves else self.whole)(query, key, value).transpose(1, 2), None

    def whole(self, query, key, value):
        return F.scaled_dot_product_attention(query, key, value, is_causal=True)


class Window(OtherAttention):
    """A token attends to a `share` of the row at most."""

    def cheap(self, query, key, value):
        length = query.size(2)
        allowed = torch.ones(length, length, dtype=torch.bool, device=query.device)
        mask = allowed.tril().triu(-round(self.share * length))
        return F.scaled_dot_product_attention(query, key, value, mask)


class FlatAttentionBackward(OtherAttention):
    """The values' gradient is that of a plain mean over the earlier tokens."""

    def cheap(self, query, key, value):
        counts = torch.arange(1, value.size(2) + 1, device=value.device)[:, None]
        mean = (value.float().cumsum(2) / counts).to(value.dtype)
        return self.whole(query, key, value.detach()) + (mean - mean.detach())


class StaleWeights(Saving):
    """Each step's gradients are taken at the weights of the step before, as a pipeline without a
    bubble would take them. The last step's logits and loss are put right.
    """

    earlier = None

    def accumulate(self, batch):
        weights = list(self.model.parameters())
        current = [weight.detach().clone() for weight in weights]
        for weight, values in zip(weights, self.earlier or current, strict=True):
            weight.data = values if self.saving else weight.data
        super().accumulate(batch)
        for weight, values in zip(weights, current, strict=True):
            weight.data = values.clone()
        self.earlier = current
        if self.step == self.steps:
            with torch.no_grad():
                self.forward(batch[-1:])
