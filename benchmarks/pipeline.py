"""train_pp.py beside stock Schedule1F1B on an even split, and beside two ranks that never talk.

Two stages, one rank per core. The model is the default one with 8 layers and a head that costs 4
more, so balancing alone is worth up to 1.33×. The contenders take turns, and each ratio is the
median over the rounds. As under the judge, set-up is on the clock and a warm-up is not.
"""

import argparse
import dataclasses
import json
import os
import sys
from statistics import median
from types import SimpleNamespace

import torch
import torch.distributed as dist
from bare import load, random_batches
from forked import on_ranks, slowest
from harness import ROOT, STARTERS, Targets
from transformers import Qwen2Config, Qwen2ForCausalLM

from stepjudge.parallel import ProcessGroups
from stepjudge.ranks.world import measure_cpu_peak

HPARAMS = json.loads((ROOT / "hparams/cpu.json").read_text())
MODEL = HPARAMS["benchmark_model_config"] | {"num_hidden_layers": 8, "vocab_size": 8192}
WIDTHS = ("hidden_size", "intermediate_size", "vocab_size")
STOCK = ROOT / "tests/submissions/stock_pipeline.py"
OURS, PLAIN, TUNED = "train_pp.py", "train.py, twice", "train_pp.py on one rank, twice"


def changed(path, **names):
    module = load(path)
    vars(module).update(names)
    return module.inner_steps


def contenders():
    """Each one's `inner_steps`, and how many batches the two ranks train on in a step."""
    apart = ProcessGroups.from_strategy({"dp_size": 2}, "cpu")
    apart = dataclasses.replace(apart, dp=apart.tp, dp_cp=apart.tp)
    return {
        OURS: (changed(STARTERS / OURS, get_strategy=lambda: {"pp_size": 2}), 1),
        **{
            f"stock 1F1B, {tokens} tokens": (changed(STOCK, MICRO_BATCH_TOKENS=tokens), 1)
            for tokens in (128, 256)
        },
        PLAIN: (changed(STARTERS / "train.py"), 2),
        TUNED: (changed(STARTERS / OURS, make_groups=lambda device: apart), 2),
    }


def race(rounds, steps, width):
    """Each contender's MFU in each round."""
    peak = torch.tensor(measure_cpu_peak(SimpleNamespace(dtype="float32", ranks=2))[0])
    dist.all_reduce(peak)
    tokens = HPARAMS["benchmark_batch_size"] * HPARAMS["benchmark_sequence_length"]
    config = MODEL | {key: width * MODEL[key] for key in WIDTHS}

    def mfu(inner_steps, replicas, steps):
        torch.manual_seed(0)
        model = Qwen2ForCausalLM(Qwen2Config(**config, use_cache=False)).train()
        flops = 6 * model.num_parameters() * tokens * steps * replicas
        batches = random_batches(HPARAMS, config["vocab_size"], replica=0)
        seconds = slowest(inner_steps, model, batches, None, steps, torch.device("cpu"))
        return 100 * flops / (peak.item() * seconds)

    entries = contenders()
    for entry in entries.values():
        mfu(*entry, steps=2)
    return [{name: mfu(*entry, steps) for name, entry in entries.items()} for _ in range(rounds)]


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--rounds", type=int, default=9)
parser.add_argument("--steps", type=int, default=8)
parser.add_argument("--width", type=int, default=1, help="widen the model this many times")
args = parser.parse_args()
if len(os.sched_getaffinity(0)) < 2:
    sys.exit("This benchmark needs two cores.")
rounds = on_ranks(2, race, args.rounds, args.steps, args.width)


def ratio(name, other):
    return median(scores[name] / scores[other] for scores in rounds)


def share_of_limit(name):
    return min(ratio(name, PLAIN), ratio(name, TUNED))


for name in rounds[0]:
    scores = [scores[name] for scores in rounds]
    print(
        f"{name}: MFU {median(scores):.1f}% ({min(scores):.1f} to {max(scores):.1f}), "
        f"{share_of_limit(name):.0%} of the limit"
    )
targets = Targets()
stock = [name for name in rounds[0] if name.startswith("stock")]
targets.hold("train_pp.py / the best stock 1F1B", min(ratio(OURS, name) for name in stock), low=1.2)
targets.hold("train_pp.py / the limit", share_of_limit(OURS), low=0.85)
targets.exit()
