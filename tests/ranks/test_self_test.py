"""A torch that our hooks don't fit is our fault, and no miner's."""

import pytest

from stepjudge.contract.errors import HostError
from stepjudge.judge import prepared_benchmark
from stepjudge.judge.evaluate import survey
from stepjudge.paths import PACKAGE
from stepjudge.sandbox.local import runtime_environment
from stepjudge.static_check.strategy import Strategy
from tests.support import hparams, judge, submission

RENAMED = """
import inspect, torch.distributed.distributed_c10d as c10d
for function in (c10d.init_process_group, c10d._new_group_with_tag):
    text = inspect.getsource(inspect.unwrap(function))
    exec(text.replace("_new_process_group_helper", "_renamed"), vars(c10d))
c10d._renamed = c10d._new_process_group_helper
import torch.distributed as dist
dist.init_process_group = c10d.init_process_group
"""
GONE = RENAMED + "del c10d._new_process_group_helper"
TWO_RANKS = {"docker": {"num_gpus": 2}}


@pytest.fixture
def another_torch(tmp_path, monkeypatch):
    def change(code):
        (tmp_path / "sitecustomize.py").write_text(code)
        path = f"{tmp_path}:{PACKAGE.parent}:{runtime_environment()['PYTHONPATH']}"
        monkeypatch.setitem(prepared_benchmark.RANK_ENVIRONMENT, "PYTHONPATH", path)

    return change


def test_a_renamed_function_is_the_hosts_fault(another_torch):
    another_torch(GONE)
    verdict = judge(submission(top="print('imported')"), hparams(**TWO_RANKS), sandbox="process")
    assert (verdict.error_code, verdict.fault) == ("judge_failed", "host"), verdict.error
    assert "stepjudge's own hooks" in verdict.error
    assert "_new_process_group_helper" in verdict.error
    assert "imported" not in verdict.diagnostics.output


@pytest.mark.slow
def test_the_daemons_opening_check_finds_a_hook_that_is_never_called(another_torch):
    another_torch(RENAMED)
    with pytest.raises(HostError, match="did not see new_group"):
        survey(hparams(**TWO_RANKS), "process")


def test_it_leaves_no_trace_and_a_files_groups_never_time_out():
    code = """
    group = dist.new_group()
    timeout = group._get_backend(device).options._timeout
    assert (group.group_name, timeout.days) == (str(1 + timed), 7)
    assert os.environ["PYTORCH_CUDA_ALLOC_CONF"] == "expandable_segments:True"
    """
    verdict = judge(submission(code, top="import os"), screen=lambda *_: Strategy(tp_size=4))
    assert verdict.success, verdict.error
    assert {row.operation for row in verdict.diagnostics.ledger} == {"new_group"}
