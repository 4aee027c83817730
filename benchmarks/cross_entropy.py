"""The vocab-parallel loss at tp 4, beside gathering the logits, and beside megatron-core's.

A forward and a backward pass, in turns. Memory is how far they raise a rank's resident set. For the
last comparison: pip install --no-deps --target DIR megatron-core, and put DIR on PYTHONPATH.
"""

import ctypes
import re
import warnings
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import torch
import torch.distributed as dist
import torch.nn.functional as F
from forked import on_ranks, slowest
from harness import Targets
from torch.distributed.tensor import DTensor, Shard

from stepjudge.parallel import ProcessGroups, vocab_parallel_cross_entropy

RANKS, TOKENS, VOCAB, ROUNDS = 4, 64, 262_145, 15
SHARD = -(-VOCAB // RANKS)  # megatron-core takes only equal shards, so the last is padded.
DTYPES = (torch.bfloat16, torch.float32)
OURS, GATHER, MEGATRON = "vocab-parallel", "gather, then softmax", "megatron-core"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4  # From glibc's malloc.h.

if find_spec("megatron"):
    with warnings.catch_warnings(action="ignore"):
        from megatron.core import parallel_state, tensor_parallel
    print(f"megatron-core {version('megatron-core')}")
else:
    print("megatron-core is not installed, so it is left out.")


def contenders():
    groups = ProcessGroups.from_strategy("tp", "cpu")

    def gather(shard, labels):
        logits = DTensor.from_local(shard, groups.mesh["tp"], [Shard(1)]).full_tensor()
        return F.cross_entropy(logits.float(), labels, reduction="none")

    losses = {
        OURS: lambda shard, labels: vocab_parallel_cross_entropy(shard, labels, groups.tp),
        GATHER: gather,
    }
    if find_spec("megatron"):
        parallel_state.initialize_model_parallel(tensor_model_parallel_size=RANKS)
        losses[MEGATRON] = tensor_parallel.vocab_parallel_cross_entropy
    return losses


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def both_passes(loss_of, shard, labels):
    loss = loss_of(shard, labels).mean()
    torch.autograd.grad(loss, shard)
    return loss.item()


def fresh(logits):
    return logits.clone().requires_grad_()  # megatron-core overwrites fp32 logits.


def peak_and_loss(loss_of, logits, labels):
    both_passes(loss_of, fresh(logits), labels)
    shard = fresh(logits)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident("VmRSS")
    loss = both_passes(loss_of, shard, labels)
    peak = torch.tensor(resident("VmHWM") - before)
    dist.all_reduce(peak, dist.ReduceOp.MAX)
    return peak.item(), loss


def race():
    losses, mallopt = contenders(), ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_THRESHOLD, 1 << 20)  # A buffer that is reused would not raise the resident set.
    labels = torch.randint(VOCAB, (TOKENS,), generator=torch.Generator().manual_seed(0))
    torch.manual_seed(dist.get_rank())
    shards = {dtype: torch.randn(TOKENS, SHARD).to(dtype) for dtype in DTYPES}
    peaks = {
        dtype: {name: peak_and_loss(loss, logits, labels) for name, loss in losses.items()}
        for dtype, logits in shards.items()
    }

    # For the timing, malloc keeps its buffers, as CUDA's allocator does. Page faults would
    # otherwise take longer than the arithmetic.
    mallopt(M_MMAP_MAX, 0)
    mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    times = {
        dtype: [
            {name: slowest(both_passes, f, fresh(logits), labels) for name, f in losses.items()}
            for _ in range(2 + ROUNDS)
        ][2:]
        for dtype, logits in shards.items()
    }
    return peaks, times


targets = Targets()
peaks, times = on_ranks(RANKS, race)
for dtype in DTYPES:
    kind, (our_peak, our_loss) = str(dtype).removeprefix("torch."), peaks[dtype][OURS]
    for name, (peak, loss) in peaks[dtype].items():
        if abs(loss / our_loss - 1) > 1e-4:
            raise SystemExit(f"{name} finds a loss of {loss}, not {our_loss}.")
        seconds = median(turn[name] for turn in times[dtype])
        print(f"{kind}, {name}: {1e3 * seconds:.0f} ms, {peak / 1e6:.0f} MB")
    for other in list(peaks[dtype])[1:]:
        ratio = median(turn[OURS] / turn[other] for turn in times[dtype])
        targets.hold(f"{kind}, time / {other}", ratio, high=1)
    targets.hold(f"{kind}, memory / {GATHER}", our_peak / peaks[dtype][GATHER][0], high=0.5)
targets.exit()
