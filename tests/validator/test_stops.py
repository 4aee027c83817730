"""What `cancel`, `disqualify` and `revoke` do to the queue, and to a run in progress."""

import pytest

from stepjudge.contract.errors import ConfigError, ErrorCode, SubmissionError
from stepjudge.contract.verdict import Verdict
from stepjudge.judge.stopping import stop_is_asked
from stepjudge.store.models import Judging
from stepjudge.validator import admin, miners, stops
from tests.support import wait_for
from tests.validator.scripted import ScriptedHost, code, scored, wrong


@pytest.fixture(autouse=True)
def watch_closely(monkeypatch):
    monkeypatch.setattr(stops, "_POLL_SECONDS", 0.02)


def cancel(competition, identity):
    with competition.store.writing() as session:
        file = admin.find_submission(session, identity)
        stops.cancel(session, file, file.miner_uid, competition.now())


WAYS = {
    "cancel": cancel,
    "disqualify": lambda competition, identity: competition.write(admin.disqualify, identity, ""),
    "revoke": lambda competition, identity: competition.write(miners.revoke, "ada"),
}


def stopped(action, verdict=None):
    """A run in the middle of which that happens, and which lasts until it is told to stop."""

    def run():
        assert not stop_is_asked()
        action()
        wait_for(stop_is_asked)
        return verdict or Verdict().failed(ErrorCode.cancelled("The run was stopped."))

    return run


@pytest.mark.parametrize("way", WAYS)
def test_a_run_stops_and_its_host_goes_on_unblamed(competition, way):
    competition.open(fleet=[host := ScriptedHost(competition, "box")])
    ada, checks = competition.submit("ada"), len(host.checks)
    competition.submit("bob")
    run = stopped(lambda: WAYS[way](competition, ada))
    assert competition.play(run, 10, 10, on=host) == ["ada", "bob", "bob"]
    assert competition.rows(Judging)[0].state == "given_up" and competition.view(ada).runs == []
    assert (len(host.checks), competition.hosts()[0].state) == (checks, "idle")
    assert competition.idle(host) and competition.overview().crown.miner_hotkey == "bob"


@pytest.mark.parametrize("loser", [0, 1], ids=["holder", "challenger"])
def test_disqualifying_either_side_stops_a_title_match(competition, loser):
    files = [competition.enter("ada", 10, 10)]
    competition.scripts_matches = True
    files.append(competition.enter("bob", 20, 20))
    run = stopped(lambda: competition.write(admin.disqualify, files[loser], ""))
    assert competition.play(run) == ["ada"]
    competition.scripts_matches = False
    assert competition.idle()
    assert competition.overview().crown.submission_id == files[1 - loser]


def test_a_wrong_result_that_beats_the_stop_stands(competition):
    ada = competition.submit("ada")
    competition.play(stopped(lambda: competition.write(admin.disqualify, ada, ""), wrong()))
    competition.write(admin.disqualify, ada, None)
    assert competition.view(ada).status == "failed_evaluation"


def test_a_score_that_beats_the_stop_does_not_revive_a_cancelled_file(competition):
    ada = competition.enter("ada", 10)
    competition.play(stopped(lambda: cancel(competition, ada), scored(10)))
    view = competition.view(ada)
    assert (view.status, view.error_code, view.final_score) == ("error", "cancelled", None)
    with pytest.raises(ConfigError, match="cancelled by its miner"):
        competition.write(admin.rejudge, ada)


def test_cancelling_skips_no_wait_and_frees_only_a_file_that_has_never_run(competition):
    competition.open(min_blocks_between_commits=100)
    cancel(competition, competition.submit("ada", code("mine")))
    for name, refusal in ("ada", "too_soon"), ("rival", "duplicate"):
        with pytest.raises(SubmissionError) as caught:
            competition.submit(name, code("mine"))
        assert caught.value.code == refusal
    competition.pass_time(1200)
    slow = competition.submit("ada", code("mine"))
    competition.play(1)
    cancel(competition, slow)
    competition.pass_time(1200)
    with pytest.raises(SubmissionError, match=slow):
        competition.submit("ada", code("mine"))


def test_what_has_had_a_result_cannot_be_cancelled(competition):
    competition.scripts_matches = True
    rejected, audited = competition.enter("ada", wrong()), competition.enter("bob", 10, 10)
    assert competition.overview().challenger_id == audited
    for step in (lambda each: None, lambda each: competition.write(admin.rejudge, each)):
        for identity in (rejected, audited):
            step(identity)
            with pytest.raises(SubmissionError, match="has had a result"):
                cancel(competition, identity)


def test_a_cancelled_file_holds_up_no_later_challenger(competition):
    hosts = [ScriptedHost(competition, name) for name in "ab"]
    competition.open(fleet=hosts)
    ada = competition.submit("ada")

    def meanwhile():
        competition.enter("bob", 10, 10, on=hosts[1])
        assert competition.overview().challenger_id is None
        cancel(competition, ada)

    competition.play(stopped(meanwhile), on=hosts[0])
    assert competition.overview().crown.miner_hotkey == "bob"


def test_revoking_parks_waiting_files_until_there_is_a_new_token(competition):
    competition.enter("ada", 10, 10)
    waiting, barred = competition.submit("ada"), competition.submit("ada")
    competition.write(admin.disqualify, barred, "It cheats.")
    competition.write(miners.revoke, "ada")
    assert competition.idle() and competition.view(waiting).queue_position is None
    assert competition.overview().crown.miner_hotkey == "ada"
    competition.write(miners.add_miner, "ada")
    competition.play(5, 5)
    assert competition.idle() and competition.view(waiting).final_score == 5
    assert competition.view(barred).disqualified_because == "It cheats."
