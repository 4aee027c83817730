import json

import pytest

from stepjudge.contract.job import Job
from stepjudge.contract.source import Source
from stepjudge.hparams.file import load_hparams
from stepjudge.judge.evaluate import evaluate
from stepjudge.judge.rehearsal import rehearsal_hparams
from stepjudge.protocol.journal import StandIn
from tests.submissions.bundle import bundle
from tests.support import cli, failed_checks, hparams, judge, submission

slow = pytest.mark.slow
EVERYWHERE = {"device", "backend", "runtime", "pinning", "compiler", "cross_entropy"}
FILES = {
    "Ddp": ("ddp", {"ddp"}),
    "Fsdp1": ("fsdp", {"fsdp", "offload"}),
    "TensorParallel": ("tp", set()),
    "OneForwardOneBackward": ({"pp_size": 4}, set()),
}
QUICK = "OneForwardOneBackward"
every_file = pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name == QUICK else pytest.mark.exhaustive) for name in FILES],
)


def for_gpus(name, **options):
    return bundle(f"cuda.{name}", FILES[name][0], options)


def rehearse(text, benchmark="small"):
    source = Source("train.py", text)
    # Few tokens, since most CPUs are slow in bfloat16.
    short = hparams(benchmark, benchmark_batch_size=4, benchmark_sequence_length=8, eval_steps=6)
    settings = rehearsal_hparams(source, short)
    return evaluate(Job(source, settings, "42", "bubblewrap", "rehearse"))


@every_file
def test_a_file_for_gpus_passes_unchanged_and_without_a_score(name):
    verdict = rehearse(for_gpus(name))
    assert verdict.success, f"{verdict.error}\n{getattr(verdict.diagnostics, 'traceback', '')}"
    assert (verdict.mfu, verdict.tps, verdict.diagnostics.ranked) == (0, 0, False)
    used = {StandIn[key].value for key in EVERYWHERE | FILES[name][1]}
    assert set(verdict.diagnostics.stand_ins) == used


@every_file
def test_the_same_file_fails_if_it_skips_a_backward_pass(name):
    verdict = rehearse(for_gpus(name, lazy_step=3))
    assert verdict.error_code == "weight_mismatch", verdict.error
    assert "steps" in failed_checks(verdict)


@pytest.mark.exhaustive
def test_the_command_rehearses_productions_settings_on_a_small_model(tmp_path):
    (tmp_path / "train.py").write_text(for_gpus("OneForwardOneBackward"))
    done = cli("run", tmp_path / "train.py", "--rehearse", "--hparams", "hparams")
    assert done.returncode == 0, done.stdout
    assert "PASSED train.py: a rehearsal" in done.stdout
    assert "stand-in  torch.compile is off" in done.stdout
    assert "MFU" not in done.stdout
    assert "rehearsed" in cli("history", "--limit", 1).stdout


@slow
@pytest.mark.parametrize(
    "top",
    [
        "import triton\n@triton.jit\ndef kernel(x):\n    pass\nkernel[(1,)](torch.zeros(1))",
        "from flash_attn import flash_attn_func",
        "torch.cuda.CUDAGraph()",
    ],
    ids=["triton", "flash attention", "graphs"],
)
def test_what_has_no_stand_in_is_not_the_files_fault(top):
    verdict = rehearse(submission(top=top), "tiny")
    assert (verdict.error_code, verdict.exit_code) == ("cannot_rehearse", 2), verdict.error
    assert "That says nothing against the file" in verdict.error


@slow
@pytest.mark.parametrize(
    "text",
    [submission("torch.cuda.synchronize()"), for_gpus("Ddp")],
    ids=["torch.cuda", "flash_attn"],
)
def test_a_plain_run_that_wants_a_gpu_suggests_a_rehearsal(text):
    verdict = judge(text)
    assert (verdict.error_code, verdict.fault) == ("warmup_failed", "submission")
    assert "--rehearse" in verdict.error


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("x.to(torch.bfloat16)", "bfloat16"),
        ("x.bfloat16()", "bfloat16"),
        ("from torch import bfloat16\nx.to(bfloat16)", "bfloat16"),
        ("x.float()  # not torch.bfloat16", "float32"),
        ("def (", "float32"),
    ],
)
def test_it_picks_bfloat16_for_a_file_that_casts_to_it(text, dtype):
    settings = rehearsal_hparams(Source("train.py", text), load_hparams("hparams"))
    assert (settings.device, settings.dtype, settings.mfu.min_mfu) == ("cpu", dtype, None)


def test_it_cannot_be_profiled():
    done = cli("run", "train.py", "--rehearse", "--profile", "--json")
    assert (done.returncode, json.loads(done.stdout)["error_code"]) == (2, "invalid_option")
