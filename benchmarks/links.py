"""The link puts a price on communication, gives each rank its rate, and costs little to set up."""

import argparse
import re
import time
from statistics import median

from harness import STARTERS, Targets, fresh_home, verdict

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=["price", "rate", "start"])
parser.add_argument("--sandbox", default="bubblewrap")
args = parser.parse_args()

LINK, BYTES_PER_SECOND = "isolated:50mbit", 50e6 / 8
# Its token count is wrong, so it is rejected before a reference has to be trained.
STREAMS = """
import time, torch, torch.distributed as dist
from types import SimpleNamespace

def get_strategy():
    return "tp"

def stream(name, senders, groups):
    rank, size = dist.get_rank(), 32_000_000
    parts = torch.zeros(size, dtype=torch.uint8).chunk(len(groups))
    dist.barrier()
    start = time.perf_counter()  # Before any sender can begin.
    dist.barrier()
    if rank & ~1 in senders:
        post = dist.irecv if rank % 2 else dist.isend
        for work in [post(part, rank ^ 1, group) for part, group in zip(parts, groups)]:
            work.wait()
        if rank % 2:
            # A link that was idle lets its bucket of 256 KiB through at once.
            print(name, (size - 2**18) / (time.perf_counter() - start))

def inner_steps(model, data_iterator, optimizer, num_steps, device):
    if num_steps > 2:
        stream("one stream", [0], [None])
        stream("two pairs", [0, 2], [None])
        stream("eight groups", [0], [dist.new_group() for _ in range(8)])
    logits, state = torch.zeros(1, 63, 2048), model.state_dict()
    return SimpleNamespace(final_logits=logits, total_tokens=1, final_loss=1, final_state=state)
"""


def judged(file, link, *options, **expected):
    result = verdict(file, "--link", link, "--sandbox", args.sandbox, *options, **expected)
    assert result["diagnostics"]["link"] == link, result["diagnostics"]["notices"]
    return result


def pipeline_over_fsdp(link):
    pp, fsdp = (judged(STARTERS / f"train_{name}.py", link) for name in ("pp", "fsdp"))
    for name, result in (("pp", pp), ("fsdp", fsdp)):
        sent = result["diagnostics"]["communication"]["link_bytes"] / 1e6
        print(f"{link}, {name}: MFU {result['mfu']:.1f}%, {sent:,.0f} MB sent")
    return pp["mfu"] / fsdp["mfu"]


def price(folder):
    free = median(pipeline_over_fsdp("unthrottled") for _ in range(3))
    targets.hold("pp / fsdp, unthrottled", free, low=1 / 1.5, high=1.5)
    targets.hold(f"pp / fsdp, {LINK}", pipeline_over_fsdp(LINK), low=3)


def rate(folder):
    (file := folder / "streams.py").write_text(STREAMS)
    result = judged(file, LINK, expect="token_count_mismatch")
    rates = re.findall(r"\[(rank \d)\] ([a-z ]+) (\S+)", result["diagnostics"]["output"])
    assert len(rates) == 4, result["diagnostics"]["output"]
    for rank, name, found in rates:
        targets.hold(f"{name} to {rank} / RATE", float(found) / BYTES_PER_SECOND, low=0.9, high=1)


def start(folder):
    def untimed(link):
        began = time.perf_counter()
        result = judged(STARTERS / "train_pp.py", link)
        return time.perf_counter() - began - result["wall_time_seconds"]

    untimed(LINK)  # It fills the cache.
    pairs = [(untimed(LINK), untimed("shaped:200mbit")) for _ in range(5)]
    isolated, shaped = map(median, zip(*pairs, strict=True))
    print(f"Outside the timed steps: isolated {isolated:.1f} s, shaped {shaped:.1f} s")
    high = 1.25 if args.sandbox == "bubblewrap" else float("inf")  # Each container imports torch.
    targets.hold("isolated / shaped", median(a / b for a, b in pairs), high=high)


targets = Targets()
with fresh_home() as scratch:
    for part in args.parts:
        {"price": price, "rate": rate, "start": start}[part](scratch)
targets.exit()
