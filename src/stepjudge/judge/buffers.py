"""Memory that crosses the sandbox's wall: memfds, which a seal makes unchangeable for good."""

import fcntl
import mmap
import os
from contextlib import suppress
from typing import Any, Self

from numpy.typing import NDArray

from stepjudge.protocol import linux
from stepjudge.protocol.pages import HUGE_PAGE, aligned_mapping

_MADV_COLLAPSE = 25
_FIXED_SIZE = linux.F_SEAL_GROW | linux.F_SEAL_SHRINK


class Buffer:
    def __init__(self) -> None:
        self.descriptor = linux.memfd_create("stepjudge")
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)

    @classmethod
    def holding(cls, array: NDArray[Any]) -> Self:
        """A sealed copy of an array."""
        buffer = cls()
        with os.fdopen(buffer.descriptor, "wb", closefd=False) as file:
            file.write(array.data)
        buffer.size = array.nbytes
        buffer.seal()
        return buffer

    @classmethod
    def sparse(cls, size: int) -> Self:
        """Of a fixed size. Only the pages that are touched take memory."""
        buffer = cls()
        os.ftruncate(buffer.descriptor, size)
        buffer.size = size
        buffer.fix_size()
        return buffer

    def reserve(self, size: int) -> None:
        """Allocate now, since the first touch of a shared page is slow."""
        if size <= self.size:
            return
        start, self.size = self.size, -(-size // HUGE_PAGE) * HUGE_PAGE
        os.ftruncate(self.descriptor, self.size)
        # Linux 6.1 and later makes a huge page on request, from a range that is not empty.
        for offset in range(start, self.size, HUGE_PAGE):
            with aligned_mapping(self.descriptor, offset, HUGE_PAGE) as (area, index):
                area[index] = 0
                with suppress(OSError):
                    area.madvise(_MADV_COLLAPSE, index, HUGE_PAGE)
        os.posix_fallocate(self.descriptor, start, self.size - start)

    def fix_size(self) -> None:
        fcntl.fcntl(self.descriptor, linux.F_ADD_SEALS, _FIXED_SIZE)

    def seal(self) -> None:
        """Raises OSError if anyone could still write, through a mapping or a pinned page."""
        fcntl.fcntl(self.descriptor, linux.F_ADD_SEALS, _FIXED_SIZE | linux.F_SEAL_WRITE)

    def view(self, size: int) -> memoryview:
        return memoryview(mmap.mmap(self.descriptor, size, access=mmap.ACCESS_READ))
