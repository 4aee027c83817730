"""Changing a family's random weights, so that rounding matters little and all arithmetic much.

- The embedding dominates the residual stream, so a layer's rounding isn't amplified by the next.
- Attention and the logits are far from flat, so neither has a cheap approximation.

The scales are found by trial on decoy tokens, so no family needs a rule of its own.
"""

import math
from collections.abc import Callable
from contextlib import ExitStack
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from stepjudge.protocol.messages import Enlarged, Scales, Task

SHORTCUT = 2.0
"""The embedding over the summed output of all layers, as standard deviations.

Near 1, training soon adds one large vector to every token's stream, and they then share a softmax.
"""
LOGITS = 3.0
ACTIVATIONS = 1.2
"""The least standard deviation of a matrix's outputs. It is a wide model's own."""
ATTENTION = 2.5
"""The scores' standard deviation. With less, little would flow back through the queries."""
_TIED_SHARE = 1 / 3
"""With it, a tied table's large and small columns add about as much to the logits."""
_TOKENS, _TRIES, _NEAR, _MOST_CHANGE = 1024, 8, 1.08, 30
_SOFTMAXES = nn.functional.softmax, torch.softmax, Tensor.softmax


@torch.no_grad()
def condition(model: Any, scales: Scales) -> None:
    """It draws from torch's generator for the model's device."""
    for name, factor in scales.gains.items():
        gain = model.get_parameter(name)
        _multiply(gain, _tied(gain, scales) * factor if name == scales.tied_gain else factor)
    for name, spread in scales.enlarged.items():
        # A large weight rounds its updates away, so half stay small and record them. The others
        # are of one size, since outliers would cost an honest file that sends int8 its precision.
        matrix = model.get_parameter(name)[:, :: 2 if scales.tied_gain else 1]
        chosen = torch.empty_like(matrix, dtype=torch.bool).bernoulli_()
        matrix.copy_(_random_signs(matrix).mul_(spread.large).where(chosen, matrix))


def _random_signs(like: Tensor) -> Tensor:
    return torch.empty_like(like).bernoulli_().mul_(2).sub_(1)


def _multiply(gain: Tensor, factor: Tensor | float) -> None:
    """A norm whose weight starts at zero adds one to it."""
    gain.copy_(gain * factor if gain.any() else gain + factor - 1)


def _tied(gain: Tensor, scales: Scales) -> Tensor:
    """The last gain of a model whose head is its embedding.

    Without signs, every token would predict itself. Large columns need a gain so small that
    training soon undoes it, so every other column of the table stays small, and keeps the logits.
    """
    signs = _random_signs(gain.float())
    for spread in scales.enlarged.values():
        signs[::2] *= _TIED_SHARE * spread.small / spread.large * math.sqrt(2)
    return signs


@torch.no_grad()
def find_scales(model: Any, task: Task) -> Scales:
    """`model` has plain weights and eager attention, and is of no use afterwards."""
    search = _Search(model, min(task.sequence_length - 1, _TOKENS))
    plain, table = search.look(), search.table
    last = plain.norms[-1] if plain.norms else search.head
    search.factors |= {
        norm: ACTIVATIONS / spread
        for norm, spread in plain.activations.items()
        if norm != last and 0 < spread < ACTIVATIONS / _NEAR
    }
    if search.head == table != last:
        search.tied_gain, search.factors[last] = last, 1

    def raise_shortcut() -> None:
        # Some families normalise the embedding, and some have no residual stream at all.
        for name in [table] * (last != table) + plain.norms[:-1][:1]:
            if search.solve([name], lambda seen: min(seen.shortcut / SHORTCUT, 1)):
                return

    raise_shortcut()
    search.solve(plain.before_attention, lambda seen: math.sqrt(seen.attention / ATTENTION))
    raise_shortcut()
    if task.optimizer.get("name") == "sgd" and search.head != table:
        last = search.head  # A gain would multiply the head's learning rate by its square.
    search.solve([last] * (last != table), lambda seen: seen.logits / LOGITS)
    return search.scales()


class _Search:
    """Weights are known by their names, and a norm by that of its gain."""

    def __init__(self, model: Any, length: int) -> None:
        self._model, self._plain = model, dict[str, Tensor]()
        self._names = {parameter: name for name, parameter in model.named_parameters()}
        ends = model.get_input_embeddings(), model.get_output_embeddings()
        self.table, self.head = (self._names[(end or ends[0]).weight] for end in ends)
        self.factors = {self.table: 1.0}  # So that a padding token's row of zeros is drawn too.
        self.tied_gain: str | None = None
        shape, vocab_size = (_TOKENS // length, length), model.config.get_text_config().vocab_size
        self._tokens = torch.randint(vocab_size, shape).to(model.device)

    def scales(self) -> Scales:
        gains, enlarged = {}, {}
        for name, factor in self.factors.items():
            if (plain := self._plain_of(name)).dim() == 1:
                gains[name] = _rounded(factor)
            else:
                small = _rounded(plain[:_TOKENS].float().std().item())
                enlarged[name] = Enlarged(small=small, large=_rounded(factor * small))
        return Scales(gains=gains, enlarged=enlarged, tied_gain=self.tied_gain)

    def solve(self, names: list[str], share: Callable[["_Pass"], float]) -> bool:
        """Scale these together until `share` is 1. If that can't be had, they stay as they were."""
        before = dict(self.factors)
        for _ in range(_TRIES * bool(names)):
            found = share(self.look())
            if 1 / _NEAR <= found <= _NEAR:
                return True
            if not found >= 0:
                break
            change = 1 / min(max(found, 1 / _MOST_CHANGE), _MOST_CHANGE)
            self.factors |= {name: self.factors.get(name, 1) * change for name in names}
        self.factors = before
        return False

    def look(self) -> "_Pass":
        scales = self.scales()
        for name, plain in self._plain.items():
            self._model.get_parameter(name).copy_(plain)
        torch.manual_seed(0)
        condition(self._model, scales)
        return _Pass(self._model, self._names, self._tokens)

    def _plain_of(self, name: str) -> Tensor:
        if name not in self._plain:
            self._plain[name] = self._model.get_parameter(name).clone()
        return self._plain[name]


class _Pass(TorchFunctionMode):
    """What one forward pass shows."""

    def __init__(self, model: Any, names: dict[Tensor, str], tokens: Tensor) -> None:
        super().__init__()
        self.norms: list[str] = []
        """In the order in which they ran."""
        self.activations: dict[str, float] = {}
        """For each norm, the standard deviation of the products that it feeds."""
        self.before_attention: list[str] = []
        self._names, self._tokens = names, tokens
        self._scores: list[float] = []
        self._normed: Tensor | None = None
        self._stream: Tensor | None = None
        with ExitStack() as hooks:
            for module in model.modules():
                if isinstance(getattr(module, "weight", None), nn.Parameter):
                    hooks.enter_context(module.register_forward_hook(self._note))
            with self:
                logits = model(input_ids=tokens).logits
        self.logits = logits[0].float().std(-1).mean().item()
        self.attention = fmean(self._scores or [math.nan])
        self.shortcut = _ratio(model.get_input_embeddings().weight[tokens], self._stream)

    def _note(self, module: Any, inputs: tuple[Any, ...], output: Any) -> None:
        weight = module.weight
        if not (inputs and isinstance(inputs[0], Tensor) and inputs[0].is_floating_point()):
            return
        if weight.dim() == 1 and "norm" in type(module).__name__.lower():
            self.norms.append(self._names[weight])
            self._stream, self._normed = inputs[0], output if isinstance(output, Tensor) else None
        elif self._normed is not None and inputs[0].data_ptr() == self._normed.data_ptr():
            spread = weight[:_TOKENS].float().std().item() * math.sqrt(self._normed.size(-1))
            self.activations.setdefault(self.norms[-1], spread)
        elif not self.norms:
            self._stream = inputs[0]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        rows, length = self._tokens.shape
        if func in _SOFTMAXES and result.dim() > 2 and result.size(-2) == length:
            last = result[..., -1, :].flatten(0, -2).float()
            seen = last[:, (last > 0).all(0)]
            if len(last) > rows and seen.size(1) > 2:  # Unlike a router, attention has heads.
                self._scores.append(seen.log().std(1).mean().item())
                self.before_attention += self.norms[-1:]
        return result


def _ratio(embedded: Tensor, stream: Tensor | None) -> float:
    """The part of the stream that lies along the token's embedding, over the rest."""
    if stream is None or stream.numel() != embedded.numel():
        return math.nan
    along = torch.cosine_similarity(
        embedded.float(), stream.reshape_as(embedded).float(), -1
    ).mean()
    return (along.abs() / (1 - along.square()).clamp(min=1e-6).sqrt()).item()


def _rounded(value: float) -> float:
    """So that hosts which round differently still find the same scales."""
    return float(f"{value:.2g}")
