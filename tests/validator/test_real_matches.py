"""Title matches of real files. test_service.py has the one that a faster file wins."""

from itertools import count
from types import SimpleNamespace

import pytest

from stepjudge.fleet.evaluators.choose import choose_evaluator
from stepjudge.judge.evaluate import survey
from stepjudge.store.models import TitleMatch
from stepjudge.validator.daemon import Daemon
from tests.submissions.bundle import bundle
from tests.submissions.corpus import one_core
from tests.support import hparams
from tests.validator.scripted import sqlite_only


def paced(seconds, loop, **options):
    """Its time is mostly sleep, so that a busy machine doesn't decide a match."""
    pause = f"\n    time.sleep({seconds} * (num_steps > 2))\n    return "
    before, _, after = bundle(loop, {}, options).rpartition("\n    return ")
    return f"import time\n{before}{pause}{after}"


@pytest.mark.slow
@sqlite_only
def test_neither_a_copy_nor_a_faster_file_that_fails_the_audit_takes_the_crown(
    competition, monkeypatch
):
    fixed = SimpleNamespace(token_hex=lambda size, numbers=count(): f"{next(numbers):032x}")  # noqa: B008
    monkeypatch.setattr("stepjudge.validator.seeds.secrets", fixed)
    monkeypatch.setattr("stepjudge.validator.hosts.opening.survey", survey)

    def enter(name, text, max_pairs):
        rules = {"evaluation_runs": 1, "min_blocks_between_commits": 0, "docker": {"num_gpus": 1}}
        rules |= {"dtype": "bfloat16", "title_match": {"margin": 1, "max_pairs": max_pairs}}
        local = choose_evaluator([], "bubblewrap", print)
        with one_core():
            daemon = Daemon(competition.store, hparams("small", **rules), "bubblewrap", local)
            [dispatcher], identity = daemon.call_roll(), competition.submit(name, text)
            while dispatcher.step():
                pass
        return competition.view(identity)

    holder = paced(4, "loop.Loop")
    enter("holder", holder, 3)
    assert enter("copier", f"{holder}pass\n", 3).status == "finished"
    cheat = enter("cheat", paced(1, "small_savings.MergedTokens", share=0.005, decay=1), 20)

    assert [match.stage for match in competition.rows(TitleMatch)] == ["won", "lost", "audit"]
    assert (cheat.status, cheat.error_code) == ("failed_evaluation", "work_missing")
    assert competition.rows(TitleMatch)[-1].gain > 0.3
    assert competition.overview().crown.miner_hotkey == "holder"
