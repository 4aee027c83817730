"""Every private name of torch that the toolkit uses. A new release of torch may move any of them.

Each is looked up when it is used, so that one that has moved breaks only the part that needs it.
"""

import copy
from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.distributed.pipelining import ScheduleInterleavedZeroBubble, schedules

Pass = Literal["FORWARD", "BACKWARD_INPUT", "BACKWARD_WEIGHT"]
Order = Callable[[int], Iterable[tuple[Pass, int]]]
"""From a rank to its passes, each with the number of its micro-batch."""


def assert_on_device(condition: Tensor, message: str) -> None:
    """Unlike an `if`, this doesn't make the host wait for a GPU."""
    torch._assert_async(condition, message)


def shallow_copy(module: nn.Module) -> Any:
    """It shares the module's children, but replacing one of them leaves the module alone."""
    twin = copy.copy(module)
    twin._modules = dict(module._modules)
    return twin


def schedule_in(order: Order) -> type[ScheduleInterleavedZeroBubble]:
    """torch's zero-bubble schedule with another order of work, for one stage on each rank."""

    class Reordered(ScheduleInterleavedZeroBubble):
        def _calculate_single_rank_operations(self, rank: int) -> list[Any]:
            return [
                schedules._Action(rank, schedules._ComputationType[kind], micro_batch)
                for kind, micro_batch in order(rank)
            ]

    return Reordered
