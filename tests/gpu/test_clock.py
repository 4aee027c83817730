"""The judge's clock, and what is on it beside the steps."""

import json
import sys

import pytest

from tests.gpu.host import (
    CUDA,
    DEVICE,
    MARKS,
    benchmark,
    has_gpus,
    judge_observed,
    observer,
    only_on_cuda,
)
from tests.gpu.report import record
from tests.support import ROOT, cli, submission

pytestmark = MARKS

# 3.8 GB on a GPU, in layers of production's width.
LARGE = (
    {"hidden_size": 3584, "intermediate_size": 18944, "num_attention_heads": 28}
    | {"num_hidden_layers": 8}
    if CUDA
    else {"hidden_size": 1024, "intermediate_size": 4096}
)
# Each rank returns its share. The token count is wrong, so no reference has to be trained.
IDLE = """
from types import SimpleNamespace

import torch
import torch.distributed as dist

def get_strategy():
    return "tp"

def inner_steps(model, data_iterator, optimizer, num_steps, device):
    shape = (1, next(data_iterator).size(1) - 1, model.config.vocab_size)
    state = list(model.state_dict().items())
    return SimpleNamespace(
        final_logits=torch.zeros(shape, dtype=model.dtype, device=device),
        total_tokens=1,
        final_loss=1.0,
        final_state=dict(state[dist.get_rank() :: dist.get_world_size()]),
    )
"""
CONTEXTS = (
    "return [i for i in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(i)]"
)


def test_the_judges_clock_covers_cuda_events_even_on_another_stream():
    only_on_cuda("A CUDA event")
    before = """
    events[:] = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    events[0].record()
    """
    # The file returns while its last kernel still runs, for five seconds or more.
    after = """
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**10 if timed else 1)
        events[1].record()
    """
    # It doesn't wait for the event: that is for the judge to have done.
    look = "return events[0].elapsed_time(events[1]) / 1000 if events[1].query() else None"
    top = "events = []\n" + observer(look)
    verdict, seen = judge_observed(submission(before=before, after=after, top=top), 1)
    assert verdict.success, verdict.error
    assert seen[0], "The clock stopped before the GPU did."
    ratio = verdict.wall_time_seconds / seen[0]
    record(event_seconds=seen[0], judge_seconds=verdict.wall_time_seconds, ratio=ratio)
    assert seen[0] > 1
    assert 0.999 <= ratio <= 1.02  # The GPU has a crystal of its own.


def hand_over(ranks):
    """Record the rate, and return the GPUs on which each rank then has a context."""
    verdict, contexts = judge_observed(IDLE + observer(CONTEXTS), ranks, LARGE)
    assert verdict.error_code == "token_count_mismatch", verdict.error
    size, seconds = 2 * verdict.diagnostics.parameters / 1e9, verdict.diagnostics.phases["handover"]
    record(ranks=ranks, gigabytes=size, seconds=seconds, gigabytes_per_second=size / seconds)
    return contexts


def test_one_rank_hands_over_a_large_model():
    assert hand_over(1) == {0: [0] if CUDA else []}


def test_no_rank_makes_a_context_on_another_gpu_in_the_handover():
    ranks = 4 if has_gpus(4) else 2
    contexts = hand_over(ranks)
    if not has_gpus(2):
        pytest.skip("Seeing a context on another GPU needs two GPUs.")
    assert contexts == {rank: [rank] for rank in range(ranks)}


def test_the_hooks_cost_is_measured_with_every_call_noted():
    script = ROOT / "tests/gpu/hooks.py"
    done = cli(script, DEVICE, json.dumps(benchmark(1)), program=sys.executable)
    assert done.returncode == 0, done.stdout + done.stderr
    record(**json.loads(done.stdout.splitlines()[-1]))
