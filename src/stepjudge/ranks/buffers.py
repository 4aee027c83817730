"""Reading the judge's input buffers, and copying a rank's tensors into its result buffer.

A GPU copies to pageable memory at a fraction of the bus's rate, and the result buffer can't be
pinned: it could then not be sealed. So each thread copies by way of a pinned buffer of its own.
"""

import mmap
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stepjudge.protocol.pages import aligned_mapping
from stepjudge.ranks.world import cores

CHUNK_BYTES = 32 << 20
_MAX_THREADS = 8

_Copy = tuple[Tensor, Tensor]
"""A target, and its source."""


def read_integers(file: int) -> torch.Tensor:
    with mmap.mmap(file, 0, access=mmap.ACCESS_COPY) as mapping:
        return torch.from_numpy(np.frombuffer(mapping, np.int64).copy())


@dataclass(frozen=True)
class Staging:
    """One thread's way off a device."""

    device: torch.device
    buffer: Tensor
    stream: torch.cuda.Stream | None

    @classmethod
    def pinned(cls, device: torch.device, dtype: torch.dtype) -> "Staging":
        buffer = torch.empty(CHUNK_BYTES // dtype.itemsize, dtype=dtype, pin_memory=True)
        return cls(device, buffer, torch.cuda.Stream(device))


class Copier:
    """It writes on the clock, so it is made before."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self.stagings = [
            Staging.pinned(device, dtype) if device.type == "cuda" else None
            for _ in range(min(cores(), _MAX_THREADS))
        ]

    def write(self, held: dict[str, Tensor], offsets: dict[str, int], buffer: int) -> None:
        """The mapping is gone on return, as a seal needs."""
        with aligned_mapping(buffer, 0, os.fstat(buffer).st_size) as (mapping, start):
            copies: list[_Copy] = []
            for name, offset in offsets.items():
                source, at = held[name], start + offset
                flat = torch.frombuffer(mapping, dtype=self._dtype, count=source.numel(), offset=at)
                copies.extend(_chunks(flat.view(source.shape), source))
            if not any(self.stagings) and sum(t.nbytes for t, _ in copies) <= CHUNK_BYTES:
                _copy(copies, None)
                return
            copies.sort(key=lambda copy: copy[0].nbytes)  # So that the threads get equal shares.
            count = len(self.stagings)
            with ThreadPoolExecutor(
                count, initializer=torch.set_num_threads, initargs=(1,)
            ) as pool:
                list(pool.map(_copy, [copies[i::count] for i in range(count)], self.stagings))


def _chunks(target: Tensor, source: Tensor) -> Iterator[_Copy]:
    """None is larger than a staging buffer."""
    if target.nbytes <= CHUNK_BYTES:
        yield target, source
    elif rows := CHUNK_BYTES // target[0].nbytes:
        yield from zip(target.split(rows), source.split(rows), strict=True)
    else:
        for row in zip(target, source, strict=True):
            yield from _chunks(*row)


@torch.inference_mode()
def _copy(copies: list[_Copy], staging: Staging | None) -> None:
    if staging and staging.stream is not None:
        # A new thread's device is the first GPU. A context manager would go back to that one on
        # leaving, and so make a CUDA context there.
        torch.cuda.set_device(staging.device)
        torch.cuda.set_stream(staging.stream)  # On one stream, the threads would take turns.
    for target, source in copies:
        if staging and source.device == staging.device:
            staged = staging.buffer[: source.numel()].view(source.shape)
            source = staged.copy_(source.to(target.dtype))  # It is done when copy_ returns.
        target.copy_(source)
