"""A rank's journal: its calls to torch.distributed, in memory that the judge can read at any time.

It outlives a rank that aborts, and needs no answer from one that hangs. The submission can write
to it too, so it explains a verdict and never earns one.
"""

import struct
from enum import Enum, IntEnum, auto
from typing import NamedTuple

CAPACITY = 1 << 17
"""Calls. Later ones overwrite the oldest."""
WORD = 8
WORLD = 0
"""The default group's id. `new_group` counts up from there."""
HASHED = 1 << 32
"""Ids from here on are of groups that only their members create."""
NOBODY = -1
SOMETHING = -1


class Op(IntEnum):
    all_reduce = auto()
    all_gather = auto()
    reduce_scatter = auto()
    all_to_all = auto()
    broadcast = auto()
    reduce = auto()
    gather = auto()
    scatter = auto()
    barrier = auto()
    send = auto()
    recv = auto()
    new_group = auto()
    # Local work, noted only for a profile.
    backward = auto()
    optimizer = auto()


class StandIn(Enum):
    device = '"cuda" devices are the CPU, and `device` is cpu:RANK'
    backend = '"nccl" is gloo'
    runtime = "torch.cuda's streams, events, synchronization and memory calls do nothing"
    pinning = "memory is not pinned"
    compiler = "torch.compile is off"
    capturable = "optimizers are not capturable"
    attention = "attention uses the CPU's own kernel"
    cross_entropy = "flash_attn's cross entropy is plain torch"
    ddp = "DDP's device_ids are dropped"
    fsdp = "FSDP's device_id is the CPU"
    offload = "FSDP's offload_to_cpu is off"

    @property
    def bit(self) -> int:
        return 1 << list(StandIn).index(self)


class Call(NamedTuple):
    """Times are nanoseconds on the host's monotonic clock, and 0 until they have come."""

    op: int
    group: int
    members: int
    """One bit for each rank."""
    number: int
    """It counts a group's collectives, or the messages of one group, sender, receiver and tag."""
    peer: int
    """The other end of a message, or a collective's root, or NOBODY."""
    tag: int
    elements: int
    size: int
    """Bytes of the whole tensor: an all-gather's output, a reduce-scatter's input."""
    line: int
    issued: int
    launched: int
    wait_line: int
    wait_start: int
    wait_end: int
    stream: int
    """The CUDA stream that was current when it was issued. The default stream is 0."""
    wait_stream: int
    dtype: bytes


class Header(NamedTuple):
    calls: int
    first: int
    """The first call of the latest `inner_steps`."""
    entered: int
    returned: int
    waiting: int
    """One more than the index of the call that it is in, or 0, or SOMETHING."""
    still: int
    """For how many seconds it has stood in one place where it may be waiting for a peer."""
    line: int
    peak_memory: int
    stand_ins: int
    """One bit for each that a rehearsal has used."""


CALL = struct.Struct(f"=qqQ{len(Call._fields) - 4}q16s")
HEADER = struct.Struct(f"={len(Header._fields)}q")
SIZE = HEADER.size + CAPACITY * CALL.size


def offset_of(index: int) -> int:
    return HEADER.size + index % CAPACITY * CALL.size
