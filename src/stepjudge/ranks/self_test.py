"""Trying our own hooks on this torch before a submission goes in, while a failure is still ours."""

import os
from contextlib import ExitStack
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial
from torch.nn.parallel import DistributedDataParallel

from stepjudge.protocol import linux
from stepjudge.protocol.journal import CALL, SIZE, Call, Op, offset_of
from stepjudge.ranks import torch_internals as internals
from stepjudge.ranks.buffers import Copier
from stepjudge.ranks.handover import Handover
from stepjudge.ranks.journal.recorder import recording
from stepjudge.ranks.journal.writing import Journal
from stepjudge.ranks.world import Setup, synchronize


def self_test(setup: Setup, device: torch.device, copier: Copier, profile: bool) -> None:
    """Every rank must call it. It raises if a hook fails, or misses a call."""
    with ExitStack() as stack:
        memory, result = (linux.memfd_create("self-test") for _ in range(2))
        for descriptor in (memory, result):
            stack.callback(os.close, descriptor)
            os.ftruncate(descriptor, SIZE)
        journal = Journal(memory, "", device, profile)
        with recording(journal):
            journal.enter()
            expected = _communicate(device) | ({Op.backward, Op.optimizer} if profile else set())
            _hand_over(setup, device, copier, result)
            synchronize(device)
            journal.leave()
        data = os.pread(memory, offset_of(journal["calls"]), 0)
    calls = (Call._make(CALL.unpack_from(data, offset_of(i))) for i in range(journal["calls"]))
    if missed := expected - {call.op for call in calls}:
        names = ", ".join(sorted(op.name for op in missed))
        raise RuntimeError(f"The hooks in torch {torch.__version__} did not see {names}.")


def _communicate(device: torch.device) -> set[Op]:
    """One call through each kind of hook. Returns what the journal should now hold."""
    rank, one = dist.get_rank(), torch.ones(1, device=device)
    expected = {Op.new_group, Op.all_reduce, Op.broadcast}
    with internals.uncounted_groups():
        dist.destroy_process_group(dist.new_group([rank], use_local_synchronization=True))
    dist.broadcast(one, 0)
    dist.all_reduce(one, async_op=True).get_future().wait()
    # Only one pair: on NCCL each pair costs a communicator.
    if dist.get_world_size() > 1 and rank < 2:
        (dist.recv if rank else dist.send)(one, 1 - rank)
        expected.add(Op.recv if rank else Op.send)
    model = DistributedDataParallel(torch.nn.Linear(1, 1, device=device))
    model(one).backward()
    torch.optim.SGD(model.parameters()).step()
    return expected


def _hand_over(setup: Setup, device: torch.device, copier: Copier, buffer: int) -> None:
    """A DTensor that has yet to be summed goes the longest way."""
    name, ranks = setup.layout.weights[0].name, dist.get_world_size()
    assert dist.group.WORLD is not None
    mesh = DeviceMesh.from_group(dist.group.WORLD, device.type)
    state = {name: DTensor.from_local(torch.ones(1, device=device), mesh, [Partial()])}
    result = SimpleNamespace(final_logits=None, total_tokens=1, final_loss=1, final_state=state)
    handover = Handover(result, setup, dist.get_rank())
    handover.reduce(term.name for term in handover.offer().unreduced)
    synchronize(device)
    copier.write(handover.held, {name: 0}, buffer)
    dtype = getattr(torch, setup.task.dtype)
    written = torch.frombuffer(bytearray(os.pread(buffer, dtype.itemsize, 0)), dtype=dtype).item()
    if written != ranks:
        raise RuntimeError(f"The handover gave {written} for {ranks}.")
