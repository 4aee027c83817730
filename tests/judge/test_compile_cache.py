import json

import pytest

from stepjudge.judge.start import HeadStart
from stepjudge.static_check.strategy import Strategy
from tests.support import cli, hparams, judge, submission

KEPT = HeadStart(compile_cache=True)
# It counts its runs where the compiler keeps its kernels.
COUNTING = """
import pathlib
from torch._inductor.runtime.cache_dir_utils import cache_dir
if dist.get_rank() == 0:
    with pathlib.Path(cache_dir(), "runs").open("ab") as runs:
        runs.write(b"!" * {size})
        print("kept", runs.tell() - {size})
"""
COMPILING = """
from torch._dynamo.utils import counters
assert torch.compile(lambda x: x.sin() + 1)(torch.zeros(8)).sum() == 8
print("hits", counters["inductor"]["fxgraph_cache_hit"])
"""


def unscreened(source, benchmark):
    return Strategy(tp_size=benchmark.ranks)


def test_only_runs_that_ask_for_it_have_it_and_they_are_unranked(fresh_home, home):
    fresh_home.mkdir()
    (fresh_home / "references").symlink_to((home / "references").resolve())
    small = hparams(docker={"num_gpus": 1, "scratch_size": "4m"}, mfu={"cpu_peak_tflops": 1})

    def run(size=1, **options):
        verdict = judge(
            submission(top=COUNTING.format(size=size)), small, screen=unscreened, **options
        )
        assert verdict.success, verdict.error
        return verdict.diagnostics.output.strip(), verdict.diagnostics.ranked

    assert run(head_start=KEPT) == ("kept 0", False)
    assert run() == ("kept 0", True)
    assert run(size=3 << 20, head_start=KEPT) == ("kept 1", False)
    assert run(head_start=KEPT) == ("kept 0", False), "it had outgrown half the scratch folder"


def test_a_worker_is_never_asked_to_keep_one(tmp_path):
    (file := tmp_path / "train.py").write_text(submission())
    done = cli("run", file, "--compile-cache", "--evaluator", "http://127.0.0.1:1", "--json")
    assert (done.returncode, json.loads(done.stdout)["error_code"]) == (2, "invalid_option")


@pytest.mark.exhaustive
@pytest.mark.parametrize("link", ["unthrottled", "isolated:1gbit"])
def test_inductor_finds_its_kernels_again_on_every_rank(link, fresh_home):
    benchmark, phases = hparams(link=link, docker={"num_gpus": 2}), []
    options = {"screen": unscreened, "head_start": KEPT, "on_phase": phases.append}
    first, second = (judge(submission(top=COMPILING), benchmark, **options) for _ in range(2))
    assert "hits 0" in first.diagnostics.output and "compiling" in phases
    assert second.success and second.diagnostics.output.count("hits 1") == 2
