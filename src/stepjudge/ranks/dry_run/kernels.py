"""What one operator gives and costs, worked out once for each shape of its arguments."""

import resource
import time
from dataclasses import dataclass
from math import prod
from statistics import median
from typing import Any

import torch
from torch import Tensor

from stepjudge.benchmark.hollow import FACTORS
from stepjudge.protocol.messages import GpuRates
from stepjudge.ranks.torch_internals import CPU_ATTENTION, flatten, unflatten

SMALL, HUGE = 64, 1 << 25
"""Up to so many floats, and so many integers, are really computed: files branch on those."""

_TRIES, _MOST_TRIES = 3, 12
# These read only as much of their first argument as they give.
_LOOKUPS = ("embedding", "index", "index_select", "gather", "nll_loss_forward")
_SHAPE_ONLY = ("_like", "new_zeros", "new_ones", "new_full")
_OVERWRITES = ("copy_", "fill_", "zero_")


@dataclass(frozen=True)
class Kernel:
    results: list[Any] | None
    """On the meta device, or the place of the argument that it is. None if it must really run."""
    structure: Any
    flops: int
    traffic: int
    """Bytes read and written."""
    seconds: float


def study(operator: Any, given: list[Any], structure: Any, gpu: GpuRates | None) -> Kernel:
    """`given` is the flattened arguments and options. Without a GPU, this CPU is timed."""
    twins = [_on_meta(value) for value in given]
    arguments, options = unflatten(twins, structure)
    if not _tensors(given):
        options |= {"device": "meta"}
    try:
        results, shape = flatten(operator(*arguments, **options))
    except Exception:  # Its shape depends on values, or the real kernel has words for the fault.
        results, shape = [], None
    name = operator.overloadpacket.__name__
    flops = _flops(name, arguments, options)
    traffic = _traffic(name, _tensors(given), _tensors(results))
    large = any(map(is_fake, _tensors(given + results)))
    if gpu:
        seconds = _roofline(gpu, name, flops, traffic, _tensors(given))
    else:
        seconds = _timed(operator, given, structure) if shape and large else 0
    places = {id(twin): place for place, twin in enumerate(twins) if isinstance(twin, Tensor)}
    kept = [places.get(id(result), result) for result in results]
    can_pose = shape and large and all(r is None or isinstance(r, Tensor) for r in results)
    return Kernel(kept if can_pose else None, shape, flops, traffic, seconds)


def is_fake(tensor: Tensor) -> bool:
    return tensor.numel() > (SMALL if tensor.is_floating_point() else HUGE)


def _tensors(values: list[Any]) -> list[Tensor]:
    return [value for value in values if isinstance(value, Tensor)]


def _on_meta(value: Any) -> Any:
    if isinstance(value, Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return torch.device("meta") if isinstance(value, torch.device) else value


def _flops(name: str, arguments: Any, options: dict[str, Any]) -> int:
    if name.removesuffix("_") in FACTORS:
        left, right = (arguments[place] for place in FACTORS[name.removesuffix("_")])
        return int(2 * left.numel() * right.size(-1))
    if not name.startswith(CPU_ATTENTION):
        return 0
    backward = name.endswith("backward")
    query, key = arguments[backward:][:2]
    causal = options.get("is_causal") or any(argument is True for argument in arguments)
    # Flash attention's backward pass has five products, since it makes the scores again.
    return int((10 if backward else 4) * query.numel() * key.size(-2) / (2 if causal else 1))


def _traffic(name: str, given: list[Tensor], results: list[Tensor]) -> int:
    if name in _LOOKUPS:
        given = given[1:] + results
    elif name.endswith(_SHAPE_ONLY) or name in _OVERWRITES:
        given = given[1:]
    elif not results:  # An optimizer's kernel writes most of what it reads.
        results = given
    return sum(map(_distinct_bytes, given + results))


def _distinct_bytes(tensor: Tensor) -> int:
    sizes = (size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
    return prod(sizes) * tensor.element_size()


def _roofline(gpu: GpuRates, name: str, flops: int, traffic: int, given: list[Tensor]) -> float:
    rate = gpu.attention if name.startswith(CPU_ATTENTION) else gpu.matmul
    if flops and given[0].dtype == torch.float32:
        rate = gpu.float32
    return max(gpu.launch_seconds, flops / rate, traffic / gpu.memory)


def _timed(operator: Any, given: list[Any], structure: Any) -> float:
    """Of the tries with the fewest page faults, which can cost several times the kernel."""
    arguments, options = unflatten([_filled(value) for value in given], structure)
    tries: list[tuple[int, float]] = []
    while len(tries) < _MOST_TRIES and sum(not faults for faults, _ in tries) < _TRIES:
        before, start = _page_faults(), time.thread_time()
        operator(*arguments, **options)
        seconds = time.thread_time() - start
        tries.append((_page_faults() - before, seconds))
    return median(seconds for _, seconds in sorted(tries)[:_TRIES])


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt


def _filled(value: Any) -> Any:
    """Whatever lies in unwritten memory might be far slower to compute with."""
    if not isinstance(value, Tensor):
        return value
    if not value.is_floating_point() or value.numel() <= SMALL:
        return value.clone()
    span = sum(
        (size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True)
    )
    numbers = torch.empty(span + 1).uniform_(0.1, 1).to(value.dtype)
    return numbers.as_strided(value.shape, value.stride())
