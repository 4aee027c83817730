"""`estimate` against real runs. On a GPU it rests on assumed rates, and this is their check."""

import re

import pytest

from stepjudge.contract.source import read_source
from stepjudge.hparams.file import parse_hparams
from stepjudge.hparams.link import Link
from stepjudge.planner.dry_run import DryRuns
from stepjudge.planner.estimate import estimate
from stepjudge.planner.machine import CARDS
from tests.gpu.host import CUDA, MARKS, benchmark, gpu_names, judge_here, only_on_cuda
from tests.gpu.report import record
from tests.support import STARTERS

pytestmark = MARKS

# Kernels of production's size, where the card sets the time and Python doesn't.
WIDE = {"hidden_size": 3584, "intermediate_size": 18_944, "num_attention_heads": 28}
LONG = {"benchmark_batch_size": 8, "benchmark_sequence_length": 1024, "eval_steps": 40}


def known_card():
    """Not its PCIe, NVL or 40 GB variants, whose rates are others."""
    name = "".join(gpu_names(1)) if CUDA else ""
    is_variant = re.search("PCIE|NVL|40GB|MIG|GH200", name.upper())
    return next((card for card in CARDS if card in name and not is_variant), None)


def estimated_and_profiled(file, ranks, model=None, **changes):
    verdict = judge_here(file, ranks, model, "profile", **changes)
    assert verdict.success, verdict.error
    hparams = parse_hparams(benchmark(ranks, model) | changes, "gpu")
    # Memory and bytes are the same on any card.
    with DryRuns(hparams, "auto", (known_card() or "A100") if CUDA else None, print) as runs:
        recorded = runs.record(read_source(file))
    return estimate(recorded, Link.parse(verdict.diagnostics.link)), verdict


def test_memory_and_time_on_one_rank():
    model, changes = (WIDE, LONG) if CUDA else (None, {})
    predicted, verdict = estimated_and_profiled(STARTERS / "train.py", 1, model, **changes)
    memory = predicted.ranks[0].peak_bytes / verdict.diagnostics.profile.lanes[0].peak_memory
    time = predicted.seconds / verdict.wall_time_seconds
    only_on_cuda("Checking a card's rates and its allocator's peak")
    record(**{"memory, estimate / real": memory, "time, estimate / real": time})
    assert 0.9 <= memory <= 1.1
    if not known_card():
        pytest.skip(f"The memory is right. The time is known only for {', '.join(CARDS)}.")
    assert 0.8 <= time <= 1.2


@pytest.mark.parametrize("name", ["train_fsdp.py", "train_pp.py"])
def test_bytes_on_four_ranks(name):
    predicted, verdict = estimated_and_profiled(STARTERS / name, 4)
    real = sum(row.sent_bytes for row in verdict.diagnostics.ledger)
    sent = sum(rank.sent_bytes for rank in predicted.ranks) / real
    time = predicted.seconds / verdict.wall_time_seconds
    record(**{"bytes, estimate / ledger": sent, "time, estimate / real": time})
    assert 0.98 <= sent <= 1.02
