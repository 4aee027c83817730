"""A rank's share of a tensor's first dimension, which FSDP2 cuts as torch.chunk does."""

import mmap

import torch
import torch.distributed as dist

from stepjudge.ranks.world import Setup


def share(rows: int) -> int:
    """The last ranks may have fewer."""
    return -(-rows // dist.get_world_size())


def own_rows(rows: int) -> slice:
    first = dist.get_rank() * share(rows)
    return slice(first, first + share(rows))


def mapped(setup: Setup, file: int, writable: bool = False) -> list[torch.Tensor]:
    """This rank's shard of each weight, in a buffer that holds the whole model as raw numbers."""
    layout = setup.layout
    mapping = mmap.mmap(file, 0, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_COPY)
    flat = torch.frombuffer(mapping, dtype=getattr(torch, setup.task.dtype))
    return [
        flat[start : start + weight.size].view(weight.shape)[own_rows(weight.shape[0])]
        for weight, start in zip(layout.weights, layout.starts, strict=True)
    ]


def gather(shard: torch.Tensor, rows: int) -> torch.Tensor:
    """Every rank must call it."""
    padded = shard.new_empty(share(rows), *shard.shape[1:])
    padded[: len(shard)] = shard
    whole = shard.new_empty(dist.get_world_size() * share(rows), *shard.shape[1:])
    dist.all_gather_into_tensor(whole, padded)
    return whole[:rows]
