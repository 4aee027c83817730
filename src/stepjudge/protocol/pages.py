"""Mapping the result buffer so that its huge pages count. Small ones fill four times as slowly."""

import ctypes
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager

HUGE_PAGE = 2 << 20
_MAP_FIXED = 0x10

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]


@contextmanager
def aligned_mapping(descriptor: int, offset: int, size: int) -> Iterator[tuple[mmap.mmap, int]]:
    """A writable mapping, and the index in it at which the file's `offset` lies.

    A huge page is used only at an address that is a multiple of its size, and Python's mmap can't
    ask for one. So this takes a larger range, and lays the file over the right part of it.
    """
    with mmap.mmap(-1, size + HUGE_PAGE, mmap.MAP_PRIVATE) as area:
        address = ctypes.addressof(ctypes.c_char.from_buffer(area))
        start = -address % HUGE_PAGE
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
        if _mmap(address + start, size, access, flags, descriptor, offset) != address + start:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        yield area, start
