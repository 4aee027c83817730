"""What the journal's hooks cost: python hooks.py DEVICE HPARAMS_JSON

They cost the host's time. So this is one rank, whose collectives wait for nobody, with a small
model, whose GPU waits for the host: their worst case.
"""

import json
import os
import sys
import time
from contextlib import ExitStack
from statistics import median

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoConfig, AutoModelForCausalLM

from stepjudge.protocol import linux
from stepjudge.protocol.journal import SIZE
from stepjudge.ranks.journal.recorder import recording
from stepjudge.ranks.journal.stack_sampler import sampling_stacks
from stepjudge.ranks.journal.writing import Journal

CALLS = 500
cuda, hparams = sys.argv[1] == "cuda", json.loads(sys.argv[2])
device = torch.device("cuda:0" if cuda else "cpu")
pairs, steps, dtype = (20, 10, torch.bfloat16) if cuda else (4, 1, torch.float32)

os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
torch.set_num_threads(1)
dist.init_process_group("nccl" if cuda else "gloo", store=dist.HashStore(), rank=0, world_size=1)
config = AutoConfig.for_model(**hparams["benchmark_model_config"], use_cache=False)
model = DistributedDataParallel(AutoModelForCausalLM.from_config(config).to(device, dtype))
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
shape = (hparams["benchmark_batch_size"], hparams["benchmark_sequence_length"])
batch = torch.randint(config.vocab_size, shape, device=device)
small = torch.zeros(8, device=device)


def train():
    for _ in range(steps):
        model(input_ids=batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def reduce():
    for _ in range(CALLS):
        dist.all_reduce(small)


def seconds(work, calls, recorded):
    with ExitStack() as stack:
        if recorded:
            os.ftruncate(memory := linux.memfd_create("journal"), SIZE)
            stack.callback(os.close, memory)
            journal = Journal(memory, __file__, device, profile=False)
            stack.enter_context(recording(journal))
            stack.enter_context(sampling_stacks(journal))
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        work()
        torch.get_device_module(device).synchronize()
        took = time.perf_counter() - start
        assert not recorded or journal["calls"] >= calls, "The hooks missed a call."
    return took


def in_turns(work, calls):
    """Seconds with the hooks and without, for each pair after the first."""
    orders = (((True, False), (False, True))[pair % 2] for pair in range(pairs + 1))
    times = [{on: seconds(work, calls, on) for on in order} for order in orders]
    return [(pair[True], pair[False]) for pair in times[1:]]


trained, reduced = in_turns(train, steps), in_turns(reduce, CALLS)
dist.destroy_process_group()
figures = {
    "DDP step, milliseconds": 1e3 * median(off for _, off in trained) / steps,
    "DDP step, with / without": median(on / off for on, off in trained),
    "all_reduce, microseconds": 1e6 * median(off for _, off in reduced) / CALLS,
    "all_reduce, microseconds added": 1e6 * median(on - off for on, off in reduced) / CALLS,
}
print(json.dumps(figures))
