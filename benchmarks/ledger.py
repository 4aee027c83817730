"""What the ledger costs. The same ranks train with it and without it, in turns.

    torchrun --standalone --nproc-per-node 4 benchmarks/ledger.py [--pairs 100] [ddp fsdp ...]

The link is unthrottled, which is the ledger's worst case.
"""

import argparse
import json
import os
from contextlib import ExitStack
from statistics import median

import torch
import torch.distributed as dist
from bare import load, train
from harness import ROOT, STARTERS, Targets, error_of_median

from stepjudge.protocol import linux
from stepjudge.protocol.journal import SIZE
from stepjudge.ranks.journal.recorder import recording
from stepjudge.ranks.journal.stack_sampler import sampling_stacks
from stepjudge.ranks.journal.writing import Journal

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("names", nargs="*", default=["ddp", "fsdp", "tp", "mixed", "pp"])
parser.add_argument("--pairs", type=int, default=100)
args = parser.parse_args()
hparams = json.loads((ROOT / "hparams/cpu.json").read_text()) | {"eval_steps": 2}


def seconds(submission, recorded):
    with ExitStack() as stack:
        if recorded:
            os.ftruncate(memory := linux.memfd_create("journal"), SIZE)
            stack.callback(os.close, memory)
            journal = Journal(memory, submission.__file__, torch.device("cpu"), profile=False)
            stack.enter_context(recording(journal))
            stack.enter_context(sampling_stacks(journal))
        return train(submission, hparams)


dist.init_process_group("gloo")
targets = Targets()
for name in args.names:
    submission = load(STARTERS / f"train_{name}.py")
    seconds(submission, True)
    ratios = []
    for pair in range(args.pairs):
        times = {on: seconds(submission, on) for on in ((True, False), (False, True))[pair % 2]}
        ratios.append(times[True] / times[False])
    if dist.get_rank() == 0:
        error = error_of_median(ratios)
        targets.hold(f"{name}, with / without (± {error:.3f})", median(ratios), high=1.02)
dist.destroy_process_group()
targets.exit()
