import json

import pytest

from stepjudge.contract.errors import Failure
from stepjudge.contract.source import Source, read_source
from stepjudge.hparams.link import Link
from stepjudge.planner.dry_run import DryRuns
from stepjudge.planner.estimate import estimate
from stepjudge.protocol.journal import Op
from tests.support import STARTERS, cli, hparams, judge, ranks_of, submission

GB = 10**9


def estimates(benchmark, *sources):
    with DryRuns(benchmark, "bubblewrap", None, print) as runs:
        return [estimate(runs.record(source), Link.parse(benchmark.link)) for source in sources]


@pytest.mark.parametrize(
    "names",
    [
        "train_ddp train_fsdp train_pp",
        pytest.param("train_tp train_mixed train_cp", marks=pytest.mark.exhaustive),
        pytest.param("train_3d", marks=pytest.mark.exhaustive),
    ],
)
def test_the_bytes_are_those_of_a_real_runs_ledger(names):
    files = [STARTERS / f"{name}.py" for name in names.split()]
    benchmark = hparams(docker={"num_gpus": ranks_of(files[0])})
    for file, result in zip(files, estimates(benchmark, *map(read_source, files)), strict=True):
        ledger = judge(file, benchmark).diagnostics.ledger
        real = [sum(row.sent_bytes for row in ledger if row.rank == r.rank) for r in result.ranks]
        assert [rank.sent_bytes for rank in result.ranks] == pytest.approx(real, rel=0.02), file


def test_a_gpus_memory_flops_and_time_follow_from_the_files_own_tensors():
    # Far more than this machine has, or could multiply.
    heavy = """
    blocks = [torch.ones(2**15, 2**15, dtype=torch.bfloat16, device="cuda") for _ in range(40)]
    for _ in range(num_steps):
        product = blocks[0] @ blocks[1]
    del product
    masks = [block > 0 for block in blocks[:2]]
    del blocks, masks
    """
    sources = Source("plain.py", submission()), Source("heavy.py", submission(heavy))
    benchmark = hparams(device="cuda", docker={"num_gpus": 1}, mfu={"gpu_peak_tflops": 312})
    plain, result = estimates(benchmark, *sources)

    assert plain.fits and not result.fits
    (rank,), flops = result.ranks, benchmark.eval_steps * 2 * 2**45
    assert rank.peak_bytes == pytest.approx(42 * 2**31, rel=1e-3)  # The old product is still there.
    assert "blocks[0] @ blocks[1]" in sources[1].text.splitlines()[rank.peak_line - 1]
    assert rank.flops - plain.ranks[0].flops == flops
    assert flops / 312e12 < result.seconds < 2 * flops / 312e12
    assert result.bound == "compute" and result.mfu < result.mfu_ceiling


def test_a_crash_names_its_line_and_the_next_file_is_still_estimated():
    broken = Source("train.py", submission("torch.ones(100, 100) @ torch.ones(99, 100)"))
    compiling = Source("train.py", submission("torch.compile(torch.sin)(torch.ones(3))"))
    with DryRuns(hparams(docker={"num_gpus": 1}), "bubblewrap", None, print) as runs:
        with pytest.raises(Failure, match=r"train.py:\d+: .* shapes cannot be multiplied"):
            runs.record(broken)
        (note,) = estimate(runs.record(compiling), Link.parse("unthrottled")).unseen
    assert "torch.compile" in note


def test_an_isolated_links_ranks_are_alone_in_their_sandboxes_and_pay_for_each_message():
    chatty = """
    assert os.environ["LOCAL_WORLD_SIZE"] == "1"
    for _ in range(100 * num_steps):
        dist.all_reduce(torch.zeros(1))
    """
    benchmark = hparams(link="isolated:1gbit", docker={"num_gpus": 2})
    (result,) = estimates(benchmark, Source("train.py", submission(chatty, top="import os")))
    # A message's way through two kernels' sockets takes over 10 µs on any machine.
    assert result.seconds_by_cause["link"] > 100 * benchmark.eval_steps * 1e-5


def test_a_ranks_clock_never_runs_backwards():
    chatty = "for _ in range(50): dist.all_reduce(torch.zeros(1))"
    with DryRuns(hparams(docker={"num_gpus": 2}), "bubblewrap", None, print) as runs:
        logs = runs.record(Source("train.py", submission(chatty))).long.logs
    for log in logs:
        calls = [call for call in log.calls.values() if call.op == Op.all_reduce]
        times = [at for c in calls for at in (c.issued, c.launched, c.wait_start, c.wait_end)]
        assert len(times) == 200 and times == sorted(set(times))


def test_a_triton_kernel_is_said_to_be_out_of_sight():
    top = "import triton\n@triton.jit\ndef double(pointer): ..."
    source = Source("train.py", submission("double[(1,)](torch.ones(8))", top=top))
    benchmark = hparams(device="cuda", docker={"num_gpus": 1})
    with DryRuns(benchmark, "bubblewrap", "A100", print) as runs, pytest.raises(Failure) as caught:
        runs.record(source)
    assert caught.value.code == "cannot_rehearse" and "triton" in caught.value.message.lower()


def test_the_command_shows_what_bounds_a_file():
    options = ("--hparams", "tiny", "--link", "isolated:1mbit")
    done = cli("estimate", STARTERS / "train_ddp.py", *options)
    assert done.returncode == 0, done.stderr
    assert "An estimate" in done.stdout and "It fits" in done.stdout
    assert "bound by the link" in done.stdout and "rejects" not in done.stdout


def test_the_command_says_that_a_file_would_be_too_slow_to_be_accepted(tmp_path):
    mfu = {"gpu_peak_tflops": 312, "min_mfu": 50}
    benchmark = hparams(device="cuda", link="isolated:1gbit", docker={"num_gpus": 1}, mfu=mfu)
    (path := tmp_path / "hparams.json").write_text(benchmark.model_dump_json())
    done = cli("estimate", STARTERS / "train.py", "--hparams", path)
    assert "rejects a file whose MFU is below 50%" in done.stdout, done.stderr
    assert "The card's rates are assumed.\n" in done.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--gpu", "A100"), "--gpu needs a benchmark for GPUs"),
        (("--hparams", "production", "--gpu", "T4"), "one of A100, H100"),
    ],
)
def test_a_wrong_card_is_named(options, message):
    done = cli("estimate", STARTERS / "train_ddp.py", *options)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "fits"), [("train_ddp.py", False), ("train_pp.py", True)])
def test_production_needs_no_download(name, fits, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    done = cli("estimate", STARTERS / name, "--hparams", "production", "--json")
    result = json.loads(done.stdout)
    assert (result["estimate"], result["fits"]) == (True, fits)
    assert min(rank["peak_bytes"] for rank in result["ranks"]) > 16 * GB
