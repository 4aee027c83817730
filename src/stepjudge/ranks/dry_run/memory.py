"""The bytes of the tensors that are alive, and where they peak."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch


class LiveBytes:
    def __init__(self, line: Callable[[], int]) -> None:
        """It patches torch for good: FSDP frees memory by resizing, which no operator shows."""
        self.now = self.peak = self.peak_line = 0
        self._line = line
        self._storages: dict[int, tuple[int, object]] = {}
        resize = torch.UntypedStorage.resize_

        def noted(storage: torch.UntypedStorage, size: int) -> Any:
            result = resize(storage, size)
            self.note(storage)
            return result

        torch.UntypedStorage.resize_ = noted  # type: ignore[method-assign, assignment]

    def note(self, storage: torch.UntypedStorage) -> None:
        key, size = id(storage), storage.nbytes()
        known = self._storages.get(key) or (0, weakref.ref(storage, partial(self._free, key)))
        self._storages[key] = size, known[1]
        self.now += size - known[0]
        if self.now > self.peak:
            self.peak, self.peak_line = self.now, self._line()

    def reset_peak(self) -> None:
        self.peak, self.peak_line = self.now, 0

    def _free(self, key: int, _: object) -> None:
        self.now -= self._storages.pop(key)[0]
