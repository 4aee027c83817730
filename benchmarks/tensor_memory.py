"""The peak of each rank's tensors in a real run on the CPU, from torch's allocator.

torchrun --standalone --nproc-per-node 4 benchmarks/tensor_memory.py FILE HPARAMS_JSON
"""

import json
import sys
from itertools import accumulate
from pathlib import Path

import torch.distributed as dist
from bare import load, train
from torch.profiler import profile

dist.init_process_group("gloo")
submission, hparams = load(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text())
with profile(profile_memory=True) as profiled:
    train(submission, hparams)
events = [each for each in profiled.profiler.kineto_results.events() if each.name() == "[memory]"]
events.sort(key=lambda event: event.start_ns())
peaks = [None] * dist.get_world_size()
dist.all_gather_object(peaks, max(accumulate(event.nbytes() for event in events)))
if dist.get_rank() == 0:
    print(json.dumps(peaks))
dist.destroy_process_group()
