"""Joining the process group, and measuring the hardware before a submission arrives."""

import ctypes
import os
import platform
import re
import resource
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from stepjudge.protocol.messages import Layout, MeasureLink, Task
from stepjudge.ranks.crash import TooFewGpus
from stepjudge.ranks.torch_internals import set_default_group_timeout

# The judge keeps the deadlines. A collective's own would cut a slow link short.
_NEVER = timedelta(days=7)

Send = Callable[[torch.Tensor, torch.Tensor], None]
"""From the first tensor, into another rank's second one."""


@dataclass(frozen=True)
class Setup:
    """What every rank inherits from the launcher."""

    task: Task
    layout: Layout
    model_folder: Path
    software: str
    local_ranks: tuple[int, ...]
    """Those in this sandbox."""
    rendezvous: tuple[str, int]
    listener: socket.socket | None


def join_world(setup: Setup, rank: int) -> torch.device:
    task = setup.task
    host, port = setup.rendezvous
    os.environ.update(
        RANK=str(rank),
        LOCAL_RANK=str(setup.local_ranks.index(rank)),
        WORLD_SIZE=str(task.ranks),
        LOCAL_WORLD_SIZE=str(len(setup.local_ranks)),
        MASTER_ADDR=host,
        MASTER_PORT=str(port),
    )
    torch.set_num_threads(_threads(task))
    device = _claim_gpu(setup, rank) if task.device == "cuda" else torch.device("cpu")
    listener = setup.listener.detach() if setup.listener and rank == 0 else None
    if setup.listener:
        setup.listener.close()
    # The store asks for the name of ::ffff:127.0.0.1. With DNS out of reach, it waits and warns.
    ctypes.CDLL(None).__nss_configure_lookup(b"hosts", b"files")
    store = dist.TCPStore(host, port, task.ranks, rank == 0, _NEVER, master_listen_fd=listener)
    backend = "nccl" if task.device == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=task.ranks, timeout=_NEVER)
    set_default_group_timeout(_NEVER)
    # NCCL reads its settings on first use, which must come before a submission can change them.
    dist.all_reduce(torch.zeros(1, device=device))
    synchronize(device)
    return device


def _claim_gpu(setup: Setup, rank: int) -> torch.device:
    needed = 1 if setup.task.share_gpu else len(setup.local_ranks)
    if needed < setup.task.ranks:
        # NCCL must take the ranks for different hosts: it refuses two on one GPU, and would look
        # for a way between two sandboxes.
        os.environ["NCCL_HOSTID"] = f"rank-{rank}"
    if (found := torch.cuda.device_count()) < needed:
        raise TooFewGpus(
            f"This benchmark needs {needed} GPUs, and torch {torch.__version__} sees {found}. "
            "Use --num-gpus, or --hparams cpu."
        )
    torch.cuda.set_device(rank % needed)
    return torch.device("cuda", rank % needed)


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def peak_memory(device: torch.device) -> int:
    """A GPU's tensors, or else the whole process, with what it shares with the other ranks."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def cores() -> int:
    return len(os.sched_getaffinity(0))


def _threads(task: Task) -> int:
    return max(1, cores() // task.ranks)


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    kind = f"{named[1] if named else platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return f"{kind}, {cores()} cores"


def measure_cpu_peak(task: Task) -> tuple[float, float]:
    """FLOP/s of all the cores that the ranks can use, and the share of their time that it got.

    The best of many tries is the steadiest.
    """
    torch.set_num_threads(cores())
    size = 1024 if cores() <= 8 else 4096
    matrix = torch.rand(size, size)  # bfloat16 is multiplied in float32 too.
    product = torch.empty_like(matrix)
    times: list[float] = []
    used = time.process_time()
    while len(times) < 3 or sum(times) < 0.4:
        start = time.perf_counter()
        torch.mm(matrix, matrix, out=product)
        times.append(time.perf_counter() - start)
    share = (time.process_time() - used) / (cores() * sum(times))
    torch.set_num_threads(_threads(task))
    return 2 * size**3 / min(times), share


def measure_link(device: torch.device, command: MeasureLink) -> float:
    """Bytes per second of the slowest sender. One slow moment is not the link's fault."""
    send = _around_the_ring if command.ring else _to_rank_1
    rate = _rate(send, device, 0.03)
    for seconds in (0.25, 0.5, 1, 2):
        if rate < command.expected:
            rate = max(rate, _rate(send, device, seconds))
    return rate


def measure_all_reduces() -> float:
    """Small ones per second that they add to some work.

    That is far more than their way takes: gloo's threads must be woken, they take the work's core,
    and the ranks wait for whichever was slowest this time.
    """
    ranks, matrix, worked = dist.get_world_size(), torch.rand(512, 512), 0.0
    count = max(10, 600 // ranks**2)
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        before = time.thread_time()
        product = matrix @ matrix
        worked += time.thread_time() - before
        dist.all_reduce(product[0])
    took = time.perf_counter() - start
    dist.all_reduce(total := torch.tensor(worked))
    return count / (took - total.item() / min(ranks, cores()))


def _rate(send: Send, device: torch.device, least_seconds: float) -> float:
    """Of the transfer after a long one, which has used up a shaper's burst."""
    largest = 1 << (28 if device.type == "cuda" else 24)
    size, drained = 1 << 16, False
    _transfer(send, size, device)  # The first one also connects the ranks.
    while True:
        seconds = _transfer(send, size, device)
        if drained:
            return size / seconds
        drained = seconds > least_seconds or size >= largest
        size *= 1 if drained else 2


def _transfer(send: Send, size: int, device: torch.device) -> float:
    """Seconds, of the rank that took longest."""
    payload, arrived = torch.zeros(2, size, dtype=torch.uint8, device=device)
    synchronize(device)
    start = time.perf_counter()
    send(payload, arrived)
    synchronize(device)
    seconds = torch.tensor([time.perf_counter() - start], device=device)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def _to_rank_1(payload: torch.Tensor, arrived: torch.Tensor) -> None:
    if dist.get_rank() == 0:
        dist.send(payload, 1)
        dist.recv(arrived[:1], 1)
    elif dist.get_rank() == 1:
        dist.recv(arrived, 0)
        dist.send(payload[:1], 0)


def _around_the_ring(payload: torch.Tensor, arrived: torch.Tensor) -> None:
    """As one batch, which on NCCL can't deadlock and needs no communicator of its own."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    # Gloo sends only once the receiver has said that it waits. That word must not queue behind
    # the payload, so the receive comes first.
    receive = dist.P2POp(dist.irecv, arrived, (rank - 1) % ranks)
    send = dist.P2POp(dist.isend, payload, (rank + 1) % ranks)
    for work in dist.batch_isend_irecv([receive, send]):
        work.wait()
