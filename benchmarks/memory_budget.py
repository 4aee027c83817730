"""The production benchmark's memory, by running the real code on fake tensors. It needs no GPU.

The starter files get `stepjudge estimate`. The trusted runs are followed in the same way, as rank 0
of a world whose other ranks aren't there. The allocator's slack and CUDA's and NCCL's own buffers
are not counted, so 93% of an 80 GiB GPU is taken as the limit.
"""

import argparse
import gc
import sys
from contextlib import ExitStack

import numpy as np
import torch
import torch.distributed as dist
from harness import ROOT, STARTERS, Targets, fresh_home
from torch.testing._internal.distributed.fake_pg import FakeStore

from stepjudge import paths
from stepjudge.benchmark.model import describe_shapes
from stepjudge.benchmark.shapes import model_shapes
from stepjudge.contract.source import Source
from stepjudge.hparams.file import load_hparams
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.prepared_benchmark import task_of
from stepjudge.judge.verify.reference import CALIBRATION, REFERENCE
from stepjudge.judge.verify.sample import draw_sample
from stepjudge.planner import machine
from stepjudge.planner.dry_run import DryRuns
from stepjudge.protocol.messages import ITEM_SIZE, Replay, Train
from stepjudge.protocol.tally import Tally
from stepjudge.protocol.trajectory import Trajectory
from stepjudge.ranks.dry_run import kernels
from stepjudge.ranks.dry_run.collectives import skip_floats
from stepjudge.ranks.dry_run.fake_tensors import FakeTensors
from stepjudge.ranks.dry_run.memory import LiveBytes
from stepjudge.ranks.torch_internals import scoped_library
from stepjudge.ranks.trusted import replay, trainer
from stepjudge.ranks.world import Setup

sys.path.insert(0, str(ROOT))
from tests.support import with_strategy

hparams = load_hparams("production")
card = machine.gpu(hparams, None)


def starters():
    names = [f"train_{kind}.py" for kind in ("fsdp", "tp", "mixed", "pp", "cp", "ddp")]
    texts = {name: (STARTERS / name).read_text() for name in names}
    texts["train_3d.py"] = with_strategy(STARTERS / "train_3d.py", tp_size=2, pp_size=2)
    with DryRuns(hparams, "auto", None, print) as runs:
        for name, text in texts.items():
            peak = max(usage.peak_bytes for usage in runs.record(Source(name, text)).long.usages)
            print(f"{name}: {peak / 1e9:.1f} GB", flush=True)


def trusted():
    """Two steps, since the optimizer's state is there from the second."""
    short = hparams.model_copy(update={"device": "cpu", "eval_steps": 2})
    assets = model_shapes(short, paths.home())
    task, cpu = task_of(short, assets), torch.device("cpu")
    layout = describe_shapes(task, assets.model)
    setup = Setup(task, layout, assets.model, "", (0,), ("", 0), None)
    sample = draw_sample(layout, task.sequence_length, "")
    model_bytes = ITEM_SIZE[task.dtype] * layout.parameters
    dist.init_process_group("fake", rank=0, world_size=task.ranks, store=FakeStore())
    torch.set_num_threads(1)
    memory = LiveBytes(lambda: 0)
    fakes = FakeTensors(memory, card.gpu_rates)
    kernels.HUGE = 1 << 21  # The witnesses are integers, and would really take gigabytes.

    def trajectory_bytes(steps):
        shapes = Trajectory.shapes(steps, sample.counts, task.ranks, task.batch_size)
        return Trajectory.size(shapes)

    def hollow(size):
        return stack.enter_context(Buffer.sparse(size)).descriptor

    def follow(name, run, command, *buffers):
        gc.collect()
        memory.reset_peak()
        with fakes:
            run(setup, cpu, command, batches, *buffers)
        targets.hold(f"{name}, GB", memory.peak / 1e9, high=card.memory / 1e9)

    with ExitStack() as stack:
        skip_floats(stack.enter_context(scoped_library("c10d")))
        rows = np.zeros((task.ranks, task.steps, task.batch_size, task.sequence_length), np.int64)
        batches, indices = (
            stack.enter_context(Buffer.holding(own)).descriptor for own in (rows, sample.indices)
        )
        recipes = {"reference": REFERENCE, "calibration": CALIBRATION}
        for name, recipe in recipes.items():
            command = Train(recipe=recipe, seed=0, counts=sample.counts)
            follow(name, trainer.train, command, indices, hollow(trajectory_bytes(task.steps)))
        tally = hollow(Tally.size(Tally.shapes(task, layout, task.ranks, 1)))
        follow("replay", replay.replay, Replay(seed=0), tally, *[hollow(model_bytes)] * 3)

    row = ITEM_SIZE[task.dtype] * task.sequence_length * layout.vocab_size
    for name, size in {
        "the whole model": model_bytes,
        "the result buffer, one copy": model_bytes + row,
        "the result buffer, at most": task.ranks * (model_bytes + row),
        "an audit, beside the result buffer": 3 * model_bytes,
        "one reference": trajectory_bytes(hparams.eval_steps),
    }.items():
        print(f"On the host, {name}: {size / 1e9:.2f} GB")


PARTS = {part.__name__: part for part in (starters, trusted)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=" or ".join(PARTS))
targets = Targets()
with fresh_home():
    for name in parser.parse_args().parts or PARTS:
        PARTS[name]()
targets.exit()
