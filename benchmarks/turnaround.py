"""What judging costs, beside a bare torchrun of the same file, model and steps."""

import argparse
import sys
from statistics import median

from harness import BIN, ROOT, STARTERS, Targets, fresh_home, seconds

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--docker", action="store_true", help="also time the docker sandbox")
parser.add_argument("--file", default="train_ddp.py", help="a starter file")
args = parser.parse_args()

file = STARTERS / args.file
bare = [BIN / "torchrun", "--standalone", "--nproc-per-node", 4, ROOT / "benchmarks/bare.py"]
run = [BIN / "stepjudge", "run", file, "--link", "unthrottled", "--sandbox"]
times = {}


def measure(name, *command):
    times.setdefault(name, []).append(seconds(*command))


for _ in range(args.rounds):
    with fresh_home():  # So the cold run also tokenizes, measures the peak and makes the database.
        measure("bare", *bare, file, ROOT / "hparams/cpu.json")
        measure("cold", *run, "bubblewrap")
        measure("cached", *run, "bubblewrap")
        if args.docker:
            measure("docker, cold", *run, "docker")
            measure("docker, cached", *run, "docker")
        for _ in range(3):
            measure("import torch", sys.executable, "-c", "import torch")
            measure("check", BIN / "stepjudge", "check", file)

for name, values in times.items():
    print(f"{name}: {median(values):.2f} s, from {min(values):.2f} to {max(values):.2f}")


def ratio(a, b):
    """The median over rounds, so that a slow spell of the machine hits both sides."""
    return median(x / y for x, y in zip(times[a], times[b], strict=True))


targets = Targets()
targets.hold("cached / bare", ratio("cached", "bare"), high=1.0)
targets.hold("cold / bare", ratio("cold", "bare"), high=1.2)
targets.hold("check / import torch", ratio("check", "import torch"), high=0.25)
if args.docker:
    targets.hold("docker / bubblewrap, cached", ratio("docker, cached", "cached"), high=1.15)
    targets.hold("docker / bubblewrap, cold", ratio("docker, cold", "cold"), high=1.15)
targets.exit()
