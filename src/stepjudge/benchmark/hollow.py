"""Running a model of any size on a few tokens, without its large weights.

A large weight is one number that poses as a matrix. In place of a product with it, each token's
features are shuffled. That keeps what matters to a probe: the shapes, the dtypes, the model's own
control flow, and which tokens depend on which.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from stepjudge.benchmark.torch_internals import COPIES, GROUPED_PRODUCT, TorchDispatchMode

LARGE = 1 << 16
FACTORS = {"mm": (0, 1), "bmm": (0, 1), "addmm": (1, 2), "baddbmm": (1, 2), GROUPED_PRODUCT: (0, 1)}
"""For each operator that multiplies matrices, their places among its arguments."""

Observer = Callable[[str, tuple[Any, ...], Any], None]


class Hollow(TorchDispatchMode):
    """It fills in a model from the meta device, which can then be called inside this context."""

    def __init__(self, model: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.model = model
        self.observer: Observer | None = None
        """It gets the name, arguments and result of each operator that computes something."""
        _fill(model)
        self._weights = {_address(p): (name, p) for name, p in model.named_parameters()}
        self._large = {name for name, p in model.named_parameters() if p.numel() > LARGE}

    def weight_of(self, value: object) -> str | None:
        """The parameter that this is, or is a view or a cast of."""
        known = isinstance(value, Tensor) and self._weights.get(_address(value))
        return known[0] if known else None

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: tuple[Any, ...] = (), options: Any = None
    ) -> Any:
        name, options = operator.overloadpacket.__name__, options or {}
        if operator.is_view:
            return operator(*arguments, **options)
        if name in COPIES and (weight := self.weight_of(source := arguments[0])):
            if weight in self._large:
                copy = _posing(source.shape, options.get("dtype") or source.dtype)
            else:
                copy = operator(*arguments, **options)
            self._weights[_address(copy)] = weight, copy  # Kept, so that no other gets its address.
            return copy
        result = self._stand_in(name, arguments)
        if result is None:
            result = operator(*arguments, **options)
        if self.observer:
            self.observer(name, arguments, result)
        return result

    def _stand_in(self, name: str, arguments: tuple[Any, ...]) -> Tensor | None:
        if name == "embedding" and self.weight_of(table := arguments[0]) in self._large:
            if (ids := arguments[1]).numel() and not 0 <= ids.min() <= ids.max() < len(table):
                raise IndexError("index out of range in an embedding")
            features = torch.arange(1, table.shape[1] + 1)
            return torch.sin((ids[..., None] + 1.0) * features).to(table.dtype)
        if name not in FACTORS:
            return None
        left, right = (arguments[place] for place in FACTORS[name])
        if left.dtype != right.dtype or left.shape[-1] != right.shape[-2]:
            return None  # Torch has the words for that.
        if self.weight_of(right) in self._large:
            return _shuffled(left, right.shape[-1])
        if self.weight_of(left) in self._large:
            return _shuffled(right.mT, left.shape[-2]).mT.contiguous()
        return None


@torch.no_grad()
def _fill(model: Any) -> None:
    """Buffers and small weights get their real values, since masks and scales are among them."""

    def replace(tensor: Tensor, values: Tensor) -> None:
        if isinstance(tensor, nn.Parameter):
            values = nn.Parameter(values, tensor.requires_grad and tensor.numel() <= LARGE)
        torch.utils.swap_tensors(tensor, values)

    small = [parameter for parameter in model.parameters() if parameter.numel() <= LARGE]
    for tensor in (*small, *model.buffers()):
        if tensor.is_meta:
            replace(tensor, torch.zeros(tensor.shape, dtype=tensor.dtype))
    model.initialize_weights()
    for parameter in model.parameters():
        if parameter.is_meta:
            replace(parameter, _posing(parameter.shape, parameter.dtype))
        elif parameter.requires_grad:
            # A weight that starts at zero would hide what flows through it once it is trained.
            parameter.add_(torch.randn_like(parameter), alpha=0.05)


def _posing(shape: torch.Size, dtype: torch.dtype) -> Tensor:
    return torch.full((), 0.01).to(dtype).expand(shape)


def _shuffled(rows: Tensor, width: int) -> Tensor:
    return rows.index_select(-1, torch.arange(1, width + 1) * 7919 % rows.shape[-1]) / 2


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0
