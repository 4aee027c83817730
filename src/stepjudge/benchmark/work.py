"""Counting a token's work from the operators of a forward pass with eager attention."""

from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from torch import Tensor, nn

from stepjudge.benchmark.hollow import FACTORS, Hollow
from stepjudge.benchmark.torch_internals import SOFTMAXES


@dataclass(frozen=True)
class Work:
    """As `Layout` defines them."""

    unused_parameters: int
    reused_parameters: int
    lookup_parameters: int
    attention_width: int


class WorkCounter:
    """An observer of a hollow model's pass over `rows` rows of `length` tokens."""

    def __init__(self, hollow: Hollow, rows: int, length: int) -> None:
        self._hollow, self._tokens, self._length = hollow, rows * length, length
        self._read: set[str] = set()
        self._products: Counter[str] = Counter()
        """Each weight's multiply-adds."""
        self._scores: tuple[int, int] | None = None
        """The queries and the head size of the last product that may have been attention's."""
        self._queries = 0
        self._widths = 0

    def __call__(self, operator: str, arguments: tuple[Any, ...], result: Any) -> None:
        listed = (item for a in arguments for item in (a if isinstance(a, list) else [a]))
        self._read.update(filter(None, map(self._hollow.weight_of, listed)))
        if operator in FACTORS:
            left, right = (arguments[place] for place in FACTORS[operator])
            if weight := self._hollow.weight_of(right) or self._hollow.weight_of(left):
                self._products[weight] += result.numel() * left.shape[-1]
                self._queries = 0
            elif _rows(left) == self._queries and left.shape[-1] >= self._length:
                self._widths += result.numel()  # The values, weighted by a softmax.
            elif result.shape[-1] >= self._length:
                self._scores = _rows(left), left.shape[-1]
        elif operator in SOFTMAXES and self._scores and self._scores[0] == _rows(result):
            (self._queries, head_size), self._scores = self._scores, None
            self._widths += self._queries * head_size

    def work(self) -> Work:
        unused = reused = Fraction()
        lookup = 0
        seen = set()
        for prefix, module in self._hollow.model.named_modules():
            for parameter, uses in self._uses(prefix, module).items():
                if parameter in seen:
                    continue
                seen.add(parameter)
                unused += parameter.numel() * max(1 - uses, Fraction())
                reused += parameter.numel() * max(int(uses) - 1, 0)
                multiplied = self._hollow.weight_of(parameter) in self._products
                if uses and isinstance(module, nn.Embedding) and not multiplied:
                    lookup += parameter.numel()
        width = round(self._widths / self._tokens / 2)
        return Work(round(unused), round(reused), lookup, width)

    def _uses(self, prefix: str, module: nn.Module) -> dict[nn.Parameter, Fraction]:
        """How often the mean token uses each of a module's own weights."""
        names = {p: self._hollow.weight_of(p) or "" for p in module.parameters(recurse=False)}
        uses = {
            parameter: Fraction(self._products[name], self._tokens * parameter.numel())
            for parameter, name in names.items()
            if name in self._products
        }
        if prefix.endswith(".experts") and all(share == 1 for share in uses.values()):
            # Llama 4 sends each token through every expert, at no weight in those it didn't choose.
            config = self._hollow.model.config.get_text_config()
            if chosen := getattr(config, "num_experts_per_tok", None):
                uses = {p: Fraction(chosen, len(p)) if p.dim() == 3 else uses[p] for p in uses}
        # A bias is used as often as the matrix beside it.
        beside = min(uses.values(), default=Fraction(1))
        return {
            parameter: uses.get(parameter, beside * (name in self._read))
            for parameter, name in names.items()
        }


def _rows(matrices: Tensor) -> int:
    return matrices.shape[:-1].numel()
