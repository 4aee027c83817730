import json
from pathlib import Path

import pytest

from tests.support import STARTERS, cli, submission

# Rank 2 works for 2 s while the others have nothing to do. Then 2 MB crosses a link of 2.5 MB/s.
UNEVEN = """
if timed:
    time.sleep(2 * (rank == 2))
    dist.barrier()
    if rank < 2:
        (dist.send, dist.recv)[rank](torch.zeros(500_000), 1 - rank)
"""


def test_a_profile_shows_who_waited_for_whom(tmp_path):
    (tmp_path / "train.py").write_text(submission(UNEVEN, top="import time"))
    options = ("--hparams", "tiny", "--link", "shaped:20mbit", "--profile", "--json")
    verdict = json.loads(cli("run", tmp_path / "train.py", *options).stdout)
    assert verdict["success"] and not verdict["diagnostics"]["ranked"]
    profile = verdict["diagnostics"]["profile"]
    lanes = profile["lanes"]
    assert profile["slowest_rank"] == 2 and lanes[2]["compute"] > 2
    assert all(lanes[rank]["idle"] > 1.5 for rank in (0, 1, 3))
    assert lanes[1]["communication"] > 0.5
    idle = sum(lane["idle"] for lane in lanes)
    assert profile["bubble_share"] == pytest.approx(idle / 4 / profile["seconds"])
    assert all(lane["peak_memory"] > 10**7 for lane in lanes)

    events = json.loads(Path(profile["trace"]).read_text())["traceEvents"]
    for rank in range(4):
        names = [event["name"] for event in events if event["pid"] == rank]
        assert (names.count("backward"), names.count("optimizer")) == (5, 5)
    assert any(event["name"] == "recv from rank 0 on the world group" for event in events)

    number = json.loads(cli("history", "--json").stdout)["runs"][0]["id"]
    shown = cli("history", number).stdout
    rows = [line.split()[1] for line in shown.splitlines() if line.rstrip().endswith("MiB")]
    assert "·" in rows[0] and "▒" in rows[1]
    assert rows[2].count("█") > rows[0].count("█")
    assert "Slowest stage: rank 2" in shown and "unranked" in shown


@pytest.mark.exhaustive
def test_compare_runs_each_file_on_each_link():
    files = STARTERS / "train_pp.py", STARTERS / "train_ddp.py"
    links = "--link", "unthrottled", "--link", "shaped:50mbit"
    done = cli("compare", *files, *links, "--hparams", "tiny", "--json")
    assert done.returncode == 0, done.stderr
    runs = {(Path(run["file"]).stem, run["link"]): run for run in json.loads(done.stdout)["runs"]}
    assert len(runs) == 4 and all(run["mfu"] > 0 for run in runs.values())
    pp, ddp = (runs[name, "shaped:50mbit"] for name in ("train_pp", "train_ddp"))
    assert ddp["wire_bytes"] > 10 * pp["wire_bytes"]
    # DDP's wait is in C++. Nearly all of the transfer comes after so short a backward pass.
    assert ddp["wait_seconds"] > 0.5 * ddp["wire_bytes"] * 8 / 50e6


@pytest.mark.slow
def test_compare_repeats_in_turns_names_the_leader_and_keeps_the_traces(tmp_path):
    slow = submission("for _ in range(600 * timed): torch.ones(500, 500) @ torch.ones(500, 500)")
    (a := tmp_path / "a.py").write_text(slow)
    (b := tmp_path / "b.py").write_text(submission())
    done = cli("compare", a, b, "--hparams", "tiny", "--num-gpus", 1, "--repeat", 3, "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert "".join(Path(run["file"]).stem for run in result["runs"]) == "abbaab"
    assert all(json.loads(Path(run["trace"]).read_text())["traceEvents"] for run in result["runs"])
    (ranking,) = result["ranking"]
    assert (ranking["link"], ranking["leader"]) == ("unthrottled", str(b))
    low, high = ranking["files"][1]["interval"]
    assert low < ranking["files"][1]["ratio"] < min(high, 1)


def test_compare_charts_what_passed_and_names_what_failed(tmp_path):
    (tmp_path / "[red]x.py").write_text("import socket")
    done = cli("compare", STARTERS / "train_pp.py", tmp_path / "[red]x.py", "--hparams", "tiny")
    assert done.returncode == 1
    good, bad = (next(x for x in done.stdout.splitlines() if n in x) for n in ("_pp", "[red]x.py"))
    assert "%" in good and "█" * 12 in good
    assert "█" not in bad


@pytest.mark.parametrize("option", [("--link", "fast"), ("missing.py",)])
def test_compare_refuses_bad_input_before_it_runs_anything(option):
    done = cli("compare", STARTERS / "train_pp.py", "--link", "unthrottled", *option)
    assert done.returncode == 2
    assert "static check" not in done.stderr and option[-1] in done.stderr
