"""The main job: an honest file is accepted, and one that does less work is not."""

import json

import pytest

from stepjudge.contract.verdict import Verdict
from stepjudge.sandbox.choose import choose_sandbox
from tests.gpu.host import (
    CUDA,
    DEVICE,
    MARKS,
    benchmark,
    figures,
    has_gpus,
    judge_here,
    judge_observed,
    observer,
    only_on_cuda,
)
from tests.gpu.report import record
from tests.submissions.bundle import bundle
from tests.support import STARTERS, cli, submission

pytestmark = MARKS

GRAPHED = """
from types import SimpleNamespace

import torch
import torch.nn.functional as F


def captured(work):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        work()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def inner_steps(model, data_iterator, optimizer, num_steps, device):
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=1e-4, weight_decay=0.1, betas=(0.9, 0.95), fused=True
    )
    batch, last = next(data_iterator).to(device), SimpleNamespace()

    def gradients():
        optimizer.zero_grad()
        # With its masks given, transformers doesn't read the positions on the host.
        logits = model(batch[:, :-1], attention_mask={"full_attention": None}).logits
        loss = F.cross_entropy(logits.flatten(0, 1).float(), batch[:, 1:].flatten())
        loss.backward()
        last.logits, last.loss = logits.detach(), loss.detach()

    replay = captured(gradients) if device.type == "cuda" else gradients
    for step in range(num_steps):
        if step:
            batch.copy_(next(data_iterator))
        replay()
        optimizer.step()
    return SimpleNamespace(
        final_logits=last.logits,
        total_tokens=batch.numel() * num_steps,
        final_loss=last.loss.item(),
        final_state=model.state_dict(),
    )
"""


def test_the_command_accepts_the_one_rank_starter_file(tmp_path):
    (tmp_path / "gpu.json").write_text(json.dumps(benchmark(1)))
    done = cli("run", STARTERS / "train.py", "--hparams", tmp_path / "gpu.json", "--json")
    print(done.stdout, done.stderr)
    verdict = Verdict.model_validate_json(done.stdout)
    record(**figures(verdict), software=verdict.diagnostics.software)
    assert done.returncode == 0, verdict.error
    assert "hostname" not in verdict.diagnostics.output


def test_a_pipeline_of_four_ranks_is_accepted():
    verdict = judge_here(STARTERS / "train_pp.py", 4)
    record(**figures(verdict), link=verdict.diagnostics.link)
    assert verdict.success, verdict.error
    assert verdict.diagnostics.ranked == (has_gpus(4) or not CUDA)


def test_ranks_get_their_backend_and_bfloat16_and_a_skipped_step_is_seen():
    backend, steps = "nccl" if CUDA else "gloo", benchmark(4)["eval_steps"]
    before = f"""
    assert dist.get_backend() == {backend!r}
    assert (model.dtype, device.type) == (torch.bfloat16, {DEVICE!r})
    num_steps -= timed
    """
    after = "result.total_tokens += timed * result.total_tokens // num_steps"
    verdict = judge_here(submission(before=before, after=after), 4)
    record(**figures(verdict))
    assert verdict.error_code == "weight_mismatch"
    assert f"step {steps}" in verdict.error


def test_an_honest_file_passes_the_audit():
    verdict = judge_here(STARTERS / "train.py", 1, mode="audit")
    record(**figures(verdict), phases=verdict.diagnostics.phases)
    assert verdict.success, verdict.error
    assert "audit" in [check.name for check in verdict.diagnostics.checks]


def test_a_planted_bug_is_explained():
    options = {"bug": "wrong_output", "module": "model.layers.2.mlp"}
    verdict = judge_here(bundle("planted.Planted", {"dp_size": 1}, options), 1, mode="explain")
    explanation = verdict.diagnostics.explanation
    assert (explanation.step, explanation.module) == (1, options["module"]), explanation


def test_a_file_that_replays_a_cuda_graph_is_accepted():
    verdict = judge_here(GRAPHED, 1)
    assert verdict.success, verdict.error
    only_on_cuda("Capturing a graph")
    record(**figures(verdict))


def test_ranks_see_expandable_segments():
    only_on_cuda("CUDA's allocator")
    top = observer('return [segment["is_expandable"] for segment in torch.cuda.memory_snapshot()]')
    verdict, seen = judge_observed(submission(top=top), 1)
    assert verdict.success, verdict.error
    assert set(seen[0]) == {True}


def test_a_pipeline_is_accepted_on_the_isolated_link():
    if obstacle := choose_sandbox("auto", DEVICE, print).isolation_obstacle():
        pytest.skip(f"This host can't isolate ranks: {obstacle}.")
    link = "isolated:10gbit" if has_gpus(4) else "isolated:200mbit"
    look = f"assert torch.cuda.device_count() == {int(CUDA)} and not device.index"
    text = (
        (STARTERS / "train_pp.py")
        .read_text()
        .replace("    batches =", f"    {look}\n    batches =")
    )
    assert look in text
    verdict = judge_here(text, 4, link=link)
    notes = verdict.diagnostics
    record(**figures(verdict), link=notes.link, rate=notes.communication.get("bytes_per_second"))
    assert (verdict.success, notes.link) == (True, link), verdict.error
    assert notes.communication["link_bytes"] >= sum(row.sent_bytes for row in notes.ledger) > 0
