"""The starter files that the first part leaves out, on four ranks."""

import pytest

from tests.gpu.host import MARKS, figures, judge_here
from tests.gpu.report import record
from tests.support import STARTERS, model_for, ranks_of, with_strategy

pytestmark = MARKS

OTHERS = sorted(set(STARTERS.glob("train_*.py")) - {STARTERS / "train_pp.py"})


@pytest.mark.parametrize("starter", OTHERS, ids=lambda path: path.name)
def test_it_is_accepted_and_its_calls_are_in_the_ledger(starter):
    file = starter if ranks_of(starter) == 4 else with_strategy(starter, tp_size=2, pp_size=2)
    verdict = judge_here(file, 4, model_for(starter)["benchmark_model_config"])
    record(**figures(verdict))
    assert verdict.success, verdict.error
    assert verdict.diagnostics.communication["bytes_per_second"] > 0
    ledger = verdict.diagnostics.ledger
    assert {row.rank for row in ledger} == {0, 1, 2, 3}
    if starter.name == "train_ddp.py":  # Its reducer calls from C++.
        assert {row.rank for row in ledger if row.operation == "all_reduce"} == {0, 1, 2, 3}
