"""Which link a validator will judge on, and what it says about it."""

import pytest

from stepjudge.contract.errors import HostError
from stepjudge.fleet.evaluators.base import Listed
from stepjudge.fleet.evaluators.choose import choose_evaluator
from stepjudge.hparams.file import load_hparams
from stepjudge.judge.benchmark_limits import benchmark_limits
from stepjudge.validator.daemon import Daemon
from tests.support import hparams
from tests.validator.scripted import ScriptedHost, sqlite_only

pytestmark = sqlite_only


def link_after_opening(competition, rules, *links):
    hosts = [ScriptedHost(competition, f"host {link}", link=link) for link in links]
    daemon = Daemon(competition.store, rules, "auto", Listed(hosts, remote=True), ["fleet"])
    return daemon.call_roll()[-1].context.hparams.link


@pytest.mark.parametrize("name", ["cpu", "cpu-bf16", "cpu-deep", "cpu-moe"])
def test_a_bundled_cpu_benchmark_falls_back_to_a_shaped_link_on_all_hosts(
    competition, caplog, name
):
    links = ("shaped:200mbit", "isolated:50mbit")
    rules = hparams(name, notes="An operator's own words.")
    assert link_after_opening(competition, rules, *links) == "shaped:200mbit"
    assert "can't give isolated:50mbit" in caplog.text and "bypass" in caplog.text


@pytest.mark.parametrize(
    ("rules", "link"),
    [
        (load_hparams("cpu"), "unthrottled"),
        (load_hparams("production"), "shaped:40gbit"),
        (hparams("cpu", eval_steps=3), "shaped:200mbit"),
    ],
)
def test_anything_else_is_refused(competition, rules, link):
    with pytest.raises(HostError, match="A validator needs the link isolated:"):
        link_after_opening(competition, rules, link)


@pytest.mark.parametrize(
    ("link", "warns"),
    [("pcie", True), ("shaped:1gbit", True), ("isolated:1gbit", False), ("unthrottled", False)],
)
def test_a_shared_and_throttled_link_gets_a_warning(competition, caplog, link, warns):
    assert link_after_opening(competition, hparams(device="cuda", link=link), link) == link
    assert ("bypass" in caplog.text) == warns


@pytest.mark.slow
def test_a_real_host_that_cannot_isolate(store, monkeypatch):
    # A season's limits take minutes, and have no bearing on its link.
    monkeypatch.setattr(
        "stepjudge.judge.evaluate.season_limits",
        lambda trusted: {1: benchmark_limits(trusted, audit=True)},
    )
    local = choose_evaluator([], "process", print)
    with pytest.raises(HostError, match=r"needs the link isolated:80mbit.*can't be isolated"):
        Daemon(store, hparams(link="isolated:80mbit", docker={"num_gpus": 2}), "process", local)
    (dispatcher,) = Daemon(store, load_hparams("cpu"), "process", local).call_roll()
    assert dispatcher.context.standard.link == "shaped:200mbit"
