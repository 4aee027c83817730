"""What tests share: benchmarks, small submissions, and the two ways of judging one."""

import json
import os
import re
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from stepjudge.contract.job import Job
from stepjudge.contract.source import Source, read_source
from stepjudge.hparams.file import parse_hparams
from stepjudge.judge.evaluate import evaluate
from stepjudge.judge.score import BUSY_PEAK

ROOT = Path(__file__).resolve().parents[1]
STARTERS = ROOT / "local_test"
STEPJUDGE = (sys.executable, "-P", "-m", "stepjudge")

# Every rank trains on the same batches by itself, so this is right for any number of ranks.
_TRAINER = """\
from types import SimpleNamespace

import torch
import torch.distributed as dist
import torch.nn.functional as F


def get_strategy():
    return "tp"


def train(model, data_iterator, num_steps, device):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.1, betas=(0.9, 0.95))
    for _ in range(num_steps):
        batch = next(data_iterator).to(device)
        logits = model(batch[:, :-1]).logits
        loss = F.cross_entropy(logits.flatten(0, 1).float(), batch[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return SimpleNamespace(
        final_logits=logits.detach(),
        total_tokens=batch.numel() * num_steps,
        final_loss=loss.item(),
        final_state=model.state_dict(),
    )


def inner_steps(model, data_iterator, optimizer, num_steps, device):
    rank, timed = dist.get_rank(), num_steps > 2
{before}
    result = train(model, data_iterator, num_steps, device)
{after}
    return result

{top}
"""


def submission(before="", after="", top=""):
    """An honest file with some code added: before training, after it, and at the top level.

    That code can use `rank`, `timed` (false in the warm-up) and, afterwards, `result`.
    """
    before, after = (textwrap.indent(textwrap.dedent(code), "    ") for code in (before, after))
    return _TRAINER.format(before=before, after=after, top=textwrap.dedent(top))


def ranks_of(starter):
    return {"train.py": 1, "train_3d.py": 8}.get(starter.name, 4)


def model_for(starter):
    """The changes to `tiny` that a starter file needs."""
    experts = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    mixture = {"model_type": "qwen3_moe", "head_dim": 8, "norm_topk_prob": True, **experts}
    return {"benchmark_model_config": mixture if starter.name == "train_ep.py" else {}}


def with_strategy(starter, **sizes):
    """A starter file's text, with other sizes."""
    text, found = re.subn(r'return \{"dp_size".*', f"return {sizes}", starter.read_text())
    assert found == 1
    return text


def settings(name="tiny", **changes):
    """A bundled benchmark's JSON. A dict in `changes` is merged in, and None removes a key."""
    values = json.loads((ROOT / "hparams" / f"{name}.json").read_text())
    for key, value in changes.items():
        merge = isinstance(value, dict) and key in values
        values[key] = values[key] | value if merge else value
    return {key: value for key, value in values.items() if value is not None}


def hparams(name="tiny", **changes):
    return parse_hparams(settings(name, **changes), name)


def judge(file, benchmark=None, *, sandbox="bubblewrap", seed="42", mode="score", **options):
    """Judge a path or a text through the real pipeline. `options` go to `evaluate`."""
    source = read_source(file) if isinstance(file, Path) else Source("train.py", file)
    verdict = evaluate(Job(source, benchmark or hparams(), seed, sandbox, mode), **options)
    notes = verdict.diagnostics  # Whether this machine was busy is not for a test to depend on.
    notes.notices = [notice for notice in notes.notices if notice != BUSY_PEAK]
    return verdict


def failed_checks(verdict):
    return [check.name for check in verdict.diagnostics.checks if not check.passed]


def cli(*arguments, program=None, **options):
    command = [*([program] if program else STEPJUDGE), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def need(obstacle):
    """Skip for want of something on this machine. CI provides everything, so there it fails."""
    if obstacle:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(obstacle)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value
