"""The peak of each rank's memory in a real run on the CPU, as glibc's allocator counts it.

torchrun --standalone --nproc-per-node 4 benchmarks/tensor_memory.py FILE HPARAMS_JSON

It is read after every operator, less what was in use before the model was built. Torch's profiler
would miss the tensors that gloo's threads free.
"""

import ctypes
import gc
import json
import sys
from pathlib import Path

import torch.distributed as dist
from bare import load, train
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode

FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class Mallinfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in FIELDS.split()]


mallinfo = ctypes.CDLL(None).mallinfo2
mallinfo.restype = Mallinfo


def in_use():
    info = mallinfo()
    return info.uordblks + info.hblkhd


class Peak(TorchDispatchMode):
    peak = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if DTensor in types:
            return NotImplemented
        result = operator(*arguments, **options or {})
        self.peak = max(self.peak, in_use())
        return result


dist.init_process_group("gloo")
submission, hparams = load(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text())
for steps in (1, 3):  # The first call imports what it needs, and fills the caches.
    gc.collect()
    before = in_use()
    with Peak() as mode:
        train(submission, hparams | {"eval_steps": steps})
peaks = [None] * dist.get_world_size()
dist.all_gather_object(peaks, mode.peak - before)
if dist.get_rank() == 0:
    print(json.dumps(peaks))
dist.destroy_process_group()
