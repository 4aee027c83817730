"""A season opens only on a benchmark that has been shown to be judgeable."""

import pytest
from fastapi.testclient import TestClient

from stepjudge.api.app import create_app
from stepjudge.contract.errors import ConfigError
from stepjudge.contract.limits import Limits
from stepjudge.fleet.evaluators.choose import choose_evaluator
from stepjudge.store.models import Season
from stepjudge.validator.daemon import Daemon
from stepjudge.validator.standings import current_season
from tests.support import hparams, submission
from tests.validator.scripted import ScriptedHost, sqlite_only

pytestmark = sqlite_only

LIMITS = {1: Limits(update=0.2, steps=0.1, tensors=[0.3], logits=0.05, loss=0.1)}


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ({"dtype": "bfloat16", "optimizer": {"lr": 0.1}}, "unjudgeable_benchmark", "Honest runs"),
        ({"verification": {"weight_relative_error_max": 1e-12}}, "unjudgeable_benchmark", "Raise"),
        ({"known_file": "wrong.py"}, "loss_mismatch", "The known file failed"),
    ],
)
def test_no_season_opens_where_an_honest_file_could_fail(
    store, tmp_path, monkeypatch, changes, code, words
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wrong.py").write_text(submission(after="result.final_loss += 1"))
    local = choose_evaluator([], "bubblewrap", print)

    with pytest.raises(ConfigError, match=words) as caught:
        Daemon(store, hparams(docker={"num_gpus": 1}, **changes), "bubblewrap", local)
    assert caught.value.code == code
    with store.reading() as session:
        assert session.query(Season).count() == 0


def test_the_first_hosts_limits_hold_for_all_and_are_published(competition):
    first, second = (ScriptedHost(competition, name, limits=LIMITS) for name in "ab")
    competition.open(fleet=[first, second])
    competition.step(second)
    competition.enter("ada", 30, 30, on=second)

    assert [(job.mode, job.limits) for job in first.checks] == [("audit", "measure")]
    assert [job.limits for job in (*second.checks, *competition.jobs)] == [LIMITS] * 3
    published = TestClient(create_app(competition.store)).get("/api/limits").json()
    assert published == {"1": LIMITS[1].model_dump()}


def test_a_restart_on_this_machine_keeps_the_limits_unless_something_has_changed(competition):
    host = competition._local
    host.known, host.checks = {"limits": LIMITS}, []
    competition.open(notes="other settings")
    host.known = {}
    competition.open(notes="other settings")
    competition.enter("ada", 30, 30)
    assert (len(host.checks), competition.jobs[-1].limits) == (1, LIMITS)

    host.known = {"software": "a newer torch"}
    competition.open(notes="other settings")
    assert len(host.checks) == 2


def test_limits_that_another_release_stored_in_another_form_are_measured_again(competition):
    host = competition._local
    with competition.store.writing() as session:
        season = current_season(session)
        season.standard = season.standard | {"setup": "another", "limits": {"1": {"other": 1}}}
    host.known, host.checks = {"limits": LIMITS}, []
    competition.open()

    assert [job.limits for job in host.checks] == ["measure"]
