"""A cold evaluation on `cpu-bf16` beside one on `cpu`, without the calibration run."""

import argparse
import time
from statistics import median

import torch
from harness import STARTERS, Targets, fresh_home, verdict

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=3)
args = parser.parse_args()


def cold(benchmark):
    with fresh_home():
        start = time.perf_counter()
        notes = verdict(STARTERS / "train_pp.py", "--hparams", benchmark)["diagnostics"]
        return time.perf_counter() - start - notes["phases"].get("calibration", 0)


found = [name for name, has in torch.cpu.get_capabilities().items() if "bf16" in name and has]
print(f"This CPU's bf16 instructions: {', '.join(found) or 'none'}")
ratios = []
for _ in range(args.rounds):
    wide, narrow = cold("cpu"), cold("cpu-bf16")
    print(f"cpu {wide:.1f} s, cpu-bf16 {narrow:.1f} s")
    ratios.append(narrow / wide)
targets = Targets()
targets.hold("cpu-bf16 / cpu", median(ratios), high=2.5)
targets.exit()
