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
DROPPED = -1
"""The `wait_end` of a message on gloo whose handle was thrown away before anyone waited for it."""
MOST_THREADS = 64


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
    monitored_barrier = auto()
    store_wait = auto()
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
    """A message's. A store wait has 1 here if it was given a timeout."""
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
    """One more than the index of the call that the main thread is in, or 0, or SOMETHING."""
    still: int
    """For how many seconds all threads have stood in places that only a peer can get them from."""
    line: int
    peak_memory: int
    stand_ins: int
    """One bit for each that a rehearsal has used."""
    compiling: int = 0
    """Whether a thread is in a compiler."""


class Thread(NamedTuple):
    """A background thread that is in a call. The fields are as in the header."""

    waiting: int
    line: int


CALL = struct.Struct(f"=qqQ{len(Call._fields) - 4}q16s")
HEADER = struct.Struct(f"={len(Header._fields)}q")
THREAD = struct.Struct(f"={len(Thread._fields)}q")
THREADS_OFFSET = HEADER.size + CAPACITY * CALL.size
SIZE = THREADS_OFFSET + MOST_THREADS * THREAD.size


def offset_of(index: int) -> int:
    return HEADER.size + index % CAPACITY * CALL.size
