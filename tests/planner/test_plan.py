import json
from math import prod

import pytest

from stepjudge.hparams.link import Link
from stepjudge.planner.candidates import Candidate, candidates
from stepjudge.planner.plan import Race, crossover
from tests.support import cli, hparams, judge, settings


def test_every_factorisation_of_the_ranks_is_a_candidate_and_so_is_fsdp():
    found = [sizes[0] for sizes in candidates(hparams())]
    assert len({each.sizes for each in found}) == 10  # Two factors of 2, among four axes.
    assert {prod(each.sizes) for each in found} == {4}
    assert len([each for each in found if each.sizes == (1, 1, 4, 1)]) == 4
    assert [each.sizes for each in found if each.schedule == "fsdp"] == [(4, 1, 1, 1)]


def test_the_crossover_lies_between_the_two_links_where_the_lead_changes():
    figures = {10: (40, 5), 100: (40, 20), 10_000: (40, 80)}
    races = [Race(Link("isolated", rate), *mfus) for rate, mfus in figures.items()]
    assert crossover(races) == pytest.approx(1000)
    assert crossover(races[:2]) is None


@pytest.mark.slow
def test_on_a_slow_link_a_pipeline_is_first_and_its_file_is_accepted(tmp_path):
    changes = {"docker": {"num_gpus": 2}, "benchmark_batch_size": 2, "eval_steps": 2}
    (benchmark := tmp_path / "two.json").write_text(json.dumps(settings(**changes)))
    options = ("--hparams", benchmark, "--link", "isolated:1mbit", "--write", tmp_path / "best.py")
    done = cli("plan", *options, "--json")
    assert done.returncode == 0, done.stderr
    plan = json.loads(done.stdout)
    assert plan["refused"] == []
    mfus = [layout["mfu"] for layout in plan["layouts"]]
    assert mfus == sorted(mfus, reverse=True) and len(mfus) == 4 + 4 * 2
    assert plan["layouts"][0]["strategy"]["pp_size"] == 2
    assert plan["links"][0]["pipeline"] > plan["links"][0]["fsdp"] < plan["links"][-1]["fsdp"]
    verdict = judge(tmp_path / "best.py", hparams(**changes))
    assert verdict.success, verdict.error

    again = cli("plan", *options)
    assert again.returncode == 2 and "--write needs a new file" in again.stderr


def test_the_file_for_fsdp_is_accepted_with_the_benchmarks_own_optimizer():
    benchmark = hparams(optimizer={"name": "sgd", "lr": 0.1}, docker={"num_gpus": 2})
    verdict = judge(Candidate((2, 1, 1, 1), "fsdp", rows=4).source(benchmark).text, benchmark)
    assert verdict.success, verdict.error
