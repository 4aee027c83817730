"""bfloat16 products on any CPU: computed in float32 and rounded once, as a GPU computes them.

Without bf16 instructions, torch's own kernels take 5 to 50 times as long. CPUs that have them do
the same as the rest, so that a benchmark's rounding and its peak mean one thing on all.
"""

from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from stepjudge.ranks import torch_internals as internals

_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "addbmm", "addmv")


def widen_matmuls(library: torch.library.Library) -> None:
    """`library` is of the `aten` namespace, and the change lasts as long as it does."""
    internals.never_compile(_product, _attention, _sgd)
    aten = torch.ops.aten
    for name in _PRODUCTS:
        plain = getattr(aten, name).default
        forms = {name: plain, f"{name}.out": getattr(aten, name).out}
        if in_place := getattr(aten, f"{name}_", None):
            forms[f"{name}_"] = in_place.default
        for form, operator in forms.items():
            internals.hook(library, form, partial(_product, plain, operator))
    for name, rounded in (internals.CPU_ATTENTION, 1), (f"{internals.CPU_ATTENTION}_backward", 3):
        internals.hook(library, name, partial(_attention, getattr(aten, name).default, rounded))
    sgd = getattr(aten, internals.FUSED_SGD)
    for form, operator in ("", sgd.default), (".tensor_lr", sgd.tensor_lr):
        internals.hook(library, internals.FUSED_SGD + form, partial(_sgd, operator))


def _product(plain: Any, operator: Any, keys: Any, *tensors: Tensor, **options: Any) -> Any:
    keys = keys & internals.BELOW_HOOKS
    target = None if operator is plain else options.get("out", tensors[0])
    if not all(map(_is_narrow, tensors if target is None else (*tensors, target))):
        return operator.redispatch(keys, *tensors, **options)
    options.pop("out", None)
    wide = plain.redispatch(keys, *map(Tensor.float, tensors), **options)
    if target is None:
        return wide.bfloat16()
    return (target if target.numel() else target.resize_(wide.shape)).copy_(wide)


def _attention(operator: Any, rounded: int, keys: Any, *arguments: Any, **options: Any) -> Any:
    """Only the first results are rounded: the log of the softmax's sum is float32 anyway."""
    keys = keys & internals.BELOW_HOOKS
    if not all(map(_is_narrow, arguments[:3])):
        return operator.redispatch(keys, *arguments, **options)
    options = {name: _widened(value) for name, value in options.items()}
    results = operator.redispatch(keys, *map(_widened, arguments), **options)
    return *map(Tensor.bfloat16, results[:rounded]), *results[rounded:]


def _sgd(operator: Any, keys: Any, *lists: list[Tensor], **options: Any) -> None:
    """torch's fused kernel for the CPU leaves nearly all of a bfloat16 weight as it was."""
    wide = [list(map(_widened, tensors)) for tensors in lists]
    operator.redispatch(keys & internals.BELOW_HOOKS, *wide, **options)
    for tensor, result in zip(chain(*lists), chain(*wide), strict=True):
        if result is not tensor:
            tensor.copy_(result)


def _is_narrow(tensor: Tensor) -> bool:
    dense = tensor.layout == torch.strided and not tensor.is_nested
    return tensor.dtype == torch.bfloat16 and tensor.is_cpu and dense


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and _is_narrow(value) else value
