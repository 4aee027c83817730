"""How true `estimate` and `plan` are, what `compare` and `tune` find, and how fast `--watch` is.

Nothing is fitted to these runs: an estimate knows only this machine's own rates.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from harness import BIN, ROOT, STARTERS, STEPJUDGE, Targets, cpu_benchmark, fresh_home, seconds

from stepjudge.contract.job import Job
from stepjudge.contract.source import Source, read_source
from stepjudge.hparams.file import load_hparams
from stepjudge.hparams.link import Link
from stepjudge.judge.evaluate import evaluate
from stepjudge.planner.dry_run import DryRuns
from stepjudge.planner.estimate import estimate
from stepjudge.planner.plan import make_plan

sys.path.insert(0, str(ROOT))
from tests.support import ranks_of

# Two ranks, so that each has a core on the smallest machine.
ON_TWO = {"ddp": "dp", "fsdp": "dp", "tp": "tp", "pp": "pp", "cp": "cp"}
LINKS = ("isolated:50mbit", "isolated:200mbit", "isolated:1gbit")


def command(*arguments):
    done = subprocess.run([*STEPJUDGE, *map(str, arguments), "--json"], stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def judged(source, hparams):
    verdict = evaluate(Job(source, hparams, "42"))
    if not verdict.success:
        sys.exit(f"{source.name}: {verdict.error}")
    return verdict


def torchrun(ranks, script, *arguments):
    launcher = [BIN / "torchrun", "--standalone", "--nproc-per-node", ranks]
    return list(map(str, [*launcher, ROOT / "benchmarks" / script, *arguments]))


def sizes(folder):
    """Bytes and memory, of every starter file that trains a dense model."""
    path = cpu_benchmark(folder / "short.json", eval_steps=6, link="unthrottled")
    for file in sorted(set(STARTERS.glob("train*.py")) - {STARTERS / "train_ep.py"}):
        hparams, source = load_hparams(str(path), ranks=ranks_of(file)), read_source(file)
        with DryRuns(hparams, "auto", None, print) as runs:
            ranks = estimate(runs.record(source), Link.parse(hparams.link)).ranks
        if real := sum(row.sent_bytes for row in judged(source, hparams).diagnostics.ledger):
            ratio = sum(rank.sent_bytes for rank in ranks) / real
            targets.hold(f"{file.name}: bytes, estimate / ledger", ratio, 0.98, 1.02)
        measuring = torchrun(hparams.ranks, "tensor_memory.py", file, path)
        peaks = json.loads(subprocess.run(measuring, capture_output=True, check=True).stdout)
        ratio = max(rank.peak_bytes for rank in ranks) / max(peaks)
        targets.hold(f"{file.name}: memory, estimate / allocator", ratio, 0.9, 1.1)


def times(folder):
    path = cpu_benchmark(folder / "short.json", eval_steps=8)
    for name, axis in ON_TWO.items():
        text = (STARTERS / f"train_{name}.py").read_text()
        text = re.sub(r'return \{"dp_size".*', f'return {{"{axis}_size": 2}}', text)
        source = Source(f"train_{name}.py", text)
        for link in LINKS:
            hparams, taken, ratios = load_hparams(str(path), ranks=2, link=link), [], []
            while len(taken) < 7 and sum(taken) < 10:  # Short runs are the noisy ones.
                with DryRuns(hparams, "auto", None, print) as runs:
                    predicted = estimate(runs.record(source), Link.parse(link)).seconds
                taken.append(judged(source, hparams).wall_time_seconds)
                ratios.append(predicted / taken[-1])
            real, ratio = median(taken), median(ratios)
            targets.hold(f"{source.name} on {link}, {real:.2f} s: estimate / real", ratio, 0.8, 1.2)


def production(folder):
    for name in ("train_ddp.py", "train_pp.py"):
        start, before = time.perf_counter(), available_memory()
        arguments = ["estimate", STARTERS / name, "--hparams", "production", "--json"]
        with subprocess.Popen([*STEPJUDGE, *arguments], stdout=subprocess.PIPE) as process:
            least = before
            while process.poll() is None:
                time.sleep(0.2)
                least = min(least, available_memory())
            result = json.load(process.stdout)
        peak = max(rank["peak_bytes"] for rank in result["ranks"]) / 1e9
        print(f"{name}: fits is {result['fits']}, {peak:.0f} GB, {result['mfu']:.0f}% MFU")
        targets.hold("  seconds", time.perf_counter() - start, high=120)
        targets.hold("  GB of this machine's memory", (before - least) / 1e9, high=4)


def available_memory():
    return 1024 * int(re.search(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())[1])


def plan(folder):
    path = cpu_benchmark(folder / "short.json", eval_steps=8)
    with DryRuns(load_hparams(str(path)), "auto", None, print) as runs:
        layouts = make_plan(runs, lambda _: None).layouts
    for link in ("isolated:50mbit", "unthrottled"):
        hparams = load_hparams(str(path), link=link)
        predicted = {
            each.candidate: estimate(each.recorded, Link.parse(link)).mfu for each in layouts
        }
        measured = []
        for candidate in sorted(predicted, key=predicted.get, reverse=True)[:5]:
            measured.append(judged(candidate.source(hparams), hparams).mfu)
            print(f"  {candidate}: {predicted[candidate]:.1f}% predicted, {measured[-1]:.1f}% real")
        targets.hold(f"{link}: first choice / best of five", measured[0] / max(measured), low=0.9)


def compare(folder):
    path = cpu_benchmark(folder / "short.json", eval_steps=3)
    files = STARTERS / "train_pp.py", STARTERS / "train_fsdp.py"
    (ranking,) = command("compare", *files, "--hparams", path, "--repeat", 3)["ranking"]
    print(ranking)
    targets.hold("train_pp.py is named the leader", ranking["leader"] == str(files[0]), low=1)


def tune(folder):
    result = command("tune", STARTERS / "train_fsdp.py", "--out", folder / "tuned")
    targets.hold("tuned / train_fsdp.py", result["gain"], low=3)
    targets.hold("evaluations", result["evaluations"], high=15)


def watch(folder):
    for name in ("train_pp.py", "train_ddp.py"):  # The second has four times the tokens.
        watch_file(folder / name)


def watch_file(file):
    file.write_text(text := (STARTERS / file.name).read_text())
    arguments = [*STEPJUDGE, "run", file, "--link", "unthrottled", "--watch", "--json"]
    ratios = []
    with subprocess.Popen(arguments, stdout=-1, stderr=-1, text=True) as process:
        process.stdout.readline()
        for edit in range(3):
            next(line for line in process.stderr if line.startswith("Waiting for"))
            bare = seconds(*torchrun(4, "bare.py", file, ROOT / "hparams/cpu.json"))
            start = time.perf_counter()
            file.write_text(f"{text}# {edit}\n")
            verdict = json.loads(process.stdout.readline())
            took = time.perf_counter() - start
            phases = {name: round(own, 2) for name, own in verdict["diagnostics"]["phases"].items()}
            print(f"  {took:.1f} s, and {bare:.1f} bare: {phases}")
            ratios.append(took / bare if verdict["success"] else float("inf"))
        process.terminate()
    targets.hold(f"{file.name}: from a save to its verdict / bare", median(ratios), high=0.35)


PARTS = {part.__name__: part for part in (sizes, times, production, plan, compare, tune, watch)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of {', '.join(PARTS)}")
targets = Targets()
with fresh_home() as scratch:
    for name in parser.parse_args().parts or PARTS:
        PARTS[name](scratch)
targets.exit()
