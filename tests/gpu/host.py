"""The device under proof, and how its tests judge a file."""

import json
import os
import re
import textwrap
from functools import cache

import pytest

from stepjudge.benchmark.flops import gpu_peak_tflops
from stepjudge.contract.errors import ConfigError
from stepjudge.hparams.file import parse_hparams
from stepjudge.sandbox.gpus import Gpus, NoReading
from tests.support import judge, settings

DEVICE = os.environ.get("STEPJUDGE_PROOF_DEVICE", "cuda")
CUDA = DEVICE == "cuda"
MARKS = [pytest.mark.gpu, pytest.mark.usefixtures("named_engine")]

# A rank is killed as soon as the judge has its last reply, so it must speak just before each one.
_OBSERVER = """
import json, os
from stepjudge.protocol import channel

def observe():
{body}

def send(*arguments, plain=channel.send):
    os.write(1, f"\\nseen {{dist.get_rank()}} {{json.dumps(observe())}}\\n".encode())
    return plain(*arguments)

channel.send = send
"""


def only_on_cuda(what):
    """On the CPU a test goes as far as it can, and is then reported as not run."""
    if not CUDA:
        pytest.skip(f"{what} needs a GPU.")


@cache
def gpu_names(count):
    """Their names, if there are that many."""
    try:
        return Gpus.of(parse_hparams(_with_own_gpus(count), "gpu")).names()
    except ConfigError:
        return []
    except NoReading as reason:
        problem = f"There is no NVIDIA GPU: {reason}. DEVICE=cpu runs the proof on CPU ranks."
    pytest.fail(problem, pytrace=False)


def _with_own_gpus(ranks):
    return settings("gpu", link="pcie", docker={"num_gpus": ranks, "share_gpu": False})


def has_gpus(count):
    return CUDA and bool(gpu_names(count))


def benchmark(ranks, model=None):
    """Settings in bf16. Ranks get a GPU each and production's link, or else they share one GPU."""
    if not CUDA:
        values = settings("small", dtype="bfloat16", docker={"num_gpus": ranks})
    else:
        # Ranks that share a GPU take turns on it in every collective, so they get fewer steps.
        shared = settings("gpu", docker={"num_gpus": ranks}, eval_steps=10)
        values = _with_own_gpus(ranks) if has_gpus(ranks) else shared
        try:
            gpu_peak_tflops("".join(gpu_names(1)), None)
        except ConfigError:  # A GPU of unknown peak still does for correctness.
            values["mfu"] = {"gpu_peak_tflops": 100.0}
    values["benchmark_model_config"] |= model or {}
    # So that a file that hangs leaves time for the rest of its part.
    return values | {"eval_timeout": 200}


def judge_here(file, ranks, model=None, mode="score", **changes):
    return judge_on(parse_hparams(benchmark(ranks, model) | changes, "gpu"), file, mode)


def judge_on(hparams, file, mode):
    verdict = judge(file, hparams, sandbox="auto", mode=mode)
    notes = verdict.diagnostics
    # The report keeps this if the test fails.
    print(notes.output[-4000:], verdict.error, notes.phases, *notes.checks, sep="\n")
    print(*notes.notices, *notes.model_extra.values(), sep="\n")
    return verdict


def observer(body):
    """Top-level code for a file. `body` is that of a function, which returns what the rank sees."""
    return _OBSERVER.format(body=textwrap.indent(textwrap.dedent(body), "    "))


def judge_observed(file, ranks, model=None):
    """The verdict, and the last thing that each rank's observer saw."""
    verdict = judge_here(file, ranks, model, static_check={"allowed": ["stepjudge"]})
    lines = re.findall(r"^seen (\d+) (.*)$", verdict.diagnostics.output, re.MULTILINE)
    return verdict, {int(rank): json.loads(seen) for rank, seen in lines}


def figures(verdict):
    notes = verdict.diagnostics
    shares = {c.name: round(c.value / c.limit, 3) for c in notes.checks if c.limit}
    return {
        "sandbox": notes.sandbox,
        "seconds": verdict.wall_time_seconds,
        "mfu": verdict.mfu,
        "value / limit": shares,
    }
