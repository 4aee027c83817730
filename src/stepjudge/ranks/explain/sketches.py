"""Making tensors small enough to keep: activations as sketches, and weights as samples."""

from collections.abc import Callable
from functools import cache
from math import prod

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, Shard

from stepjudge.protocol.trace import SKETCH, WEIGHT_ELEMENTS, sketch_ids
from stepjudge.protocol.trajectory import Floats
from stepjudge.ranks.torch_internals import shard_start

_CHUNK_ELEMENTS = 1 << 26


def assembler(tensor: Tensor, module: nn.Module, weight_dim: int) -> Callable[[Tensor], Tensor]:
    """DTensor may leave a linear layer's input (`weight_dim` 1) or output (0) as a plain shard.

    The function makes such a tensor, or its gradient, a DTensor again.
    """
    weight = getattr(module, "weight", None) if isinstance(module, nn.Linear) else None
    if (
        isinstance(weight, DTensor)
        and not isinstance(tensor, DTensor)
        and weight.placements == (Shard(weight_dim),)
        and tensor.size(-1) < weight.size(weight_dim)
    ):
        like = torch.empty(*tensor.shape[:-1], weight.size(weight_dim), device="meta")
        mesh, placements = weight.device_mesh, [Shard(tensor.dim() - 1)]
        return lambda shard: DTensor.from_local(
            shard.contiguous(), mesh, placements, shape=like.shape, stride=like.stride()
        )
    return lambda whole: whole


@torch.no_grad()
def sketch(tensor: Tensor) -> Floats:
    """[tokens, SKETCH]. All ranks that share a DTensor must call this together."""
    if isinstance(tensor, DTensor):
        tensor = tensor.full_tensor()
    if not tensor.is_floating_point():
        return sketch_ids(tensor.flatten().cpu().numpy())
    width = tensor.size(-1)
    chunks = tensor.reshape(-1, width).split(max(1, _CHUNK_ELEMENTS // width))
    with torch.autocast(tensor.device.type, enabled=False):
        parts = [chunk.float() @ _projection(width, tensor.device) for chunk in chunks]
    return _values(torch.cat(parts))


@torch.no_grad()
def sample(tensor: Tensor) -> Floats:
    """Some fixed elements of a weight or its gradient. Those of other ranks' shards are NaN."""
    places, start = _places(tuple(tensor.shape)), (0,) * tensor.dim()
    values = np.full(len(places), np.nan, np.float32)
    if isinstance(tensor, DTensor):
        partial = any(placement.is_partial() for placement in tensor.placements)
        if partial or tensor.device_mesh.get_coordinate() is None:
            return values
        start, tensor = shard_start(tensor), tensor.to_local()
    local = places - places.new_tensor(start)  # The file may have set another default device.
    own = ((local >= 0) & (local < places.new_tensor(tensor.shape))).all(1)
    values[own.numpy()] = _values(tensor[tuple(local[own].T.to(tensor.device))])
    return values


def _values(tensor: Tensor) -> Floats:
    """A NaN that was computed must not pass for a value that is held elsewhere."""
    values: Floats = tensor.detach().float().cpu().numpy()
    return np.where(np.isnan(values), np.float32(np.inf), values)


@cache
def _projection(width: int, device: torch.device) -> Tensor:
    matrix = np.random.default_rng(width).standard_normal((width, SKETCH), np.float32)
    return torch.from_numpy(matrix).to(device)


@cache
def _places(shape: tuple[int, ...]) -> Tensor:
    size = prod(shape)
    flat = np.random.default_rng(size).choice(size, min(size, WEIGHT_ELEMENTS), replace=False)
    return torch.from_numpy(np.stack(np.unravel_index(flat, shape), 1))
