import json

import pytest
from typer.testing import CliRunner

from stepjudge.cli.main import app
from stepjudge.contract.errors import SubmissionError
from stepjudge.store.models import Miner
from stepjudge.validator import miners
from tests.validator.scripted import code, host_fault, scored, wrong


@pytest.fixture
def admin(database_url, monkeypatch):
    monkeypatch.setenv("STEPJUDGE_DATABASE_URL", database_url)

    def command(*arguments, status=0):
        done = CliRunner().invoke(app, ["admin", *map(str, arguments)], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output

    return command


def fail_for_good(competition):
    for _ in range(4):
        competition.pass_time(480)
        competition.play(host_fault())


def test_a_token_is_stored_hashed_and_can_be_revoked_and_replaced(competition, admin):
    first = json.loads(admin("add-miner", "ada", "--json"))
    assert competition.write(miners.authenticate, first["token"]).uid == first["miner_uid"]
    assert first["token"][3:] not in str(vars(competition.rows(Miner)[0]))
    assert "revoke it first" in admin("add-miner", "ada", status=2)
    admin("revoke", "ada")
    second = admin("add-miner", "ada").strip()
    assert competition.write(miners.authenticate, first["token"]) is None
    assert competition.write(miners.authenticate, second).uid == first["miner_uid"]


def test_bad_arguments_are_usage_errors(competition, admin):
    for name in ("", "two words", "x" * 65, "\x1b[2J", "\udcff"):
        assert "1 to 64" in admin("add-miner", name, status=2)
        for command in ("revoke", "rejudge", "disqualify", "release"):
            assert "not_found" in admin(command, name, status=2)
    identity = competition.submit()
    assert "still being judged" in admin("rejudge", identity, status=2)
    assert "not held" in admin("release", identity, status=2)
    competition.play(10, 10)
    competition.open("second")
    assert "another season" in admin("rejudge", identity, status=2)


def test_a_rejudging_keeps_the_old_runs_and_their_score_until_it_ends(competition, admin):
    ada = competition.enter("ada", 50, 50)
    competition.enter("bob", 40, 40)
    admin("rejudge", ada)
    competition.play(30)
    assert competition.ranking() == ["ada", "bob"]
    competition.play(30)
    assert competition.ranking() == ["bob", "ada"]
    runs = [(run.round, run.verdict.mfu) for run in competition.own_runs(ada)]
    assert runs == [(1, 50), (1, 50), (2, 30), (2, 30)]


def test_a_rejudging_can_acquit_and_the_hosts_fault_cannot_take_a_score(competition, admin):
    ada = competition.enter("ada", wrong())
    admin("rejudge", ada)
    competition.play(30, 30)
    admin("rejudge", ada)
    fail_for_good(competition)
    view = competition.view(ada)
    assert (view.status, view.final_score, view.error_code) == ("finished", 30, None)


def test_rejudging_after_an_error_never_lets_one_file_in_twice(competition, admin):
    first = competition.submit("ada", code("mine"))
    fail_for_good(competition)
    second = competition.submit("ada", code("mine"))
    assert second in admin("rejudge", first, status=2)
    fail_for_good(competition)
    admin("rejudge", first)
    with pytest.raises(SubmissionError, match="already submitted"):
        competition.submit("thief", code("mine"))


def test_disqualifying_hands_the_crown_back_and_can_be_undone(competition, admin):
    competition.enter("ada", 50, 50)
    cheat = competition.enter("cheat", 80, 80)
    competition.enter("bob", 55, 55)
    before = competition.overview().crown
    admin("disqualify", cheat, "--reason", "It went around the link.")
    assert competition.idle() and competition.ranking() == ["bob", "ada"]
    assert competition.overview().adaptive_threshold == pytest.approx(0.1, abs=0.005)
    assert competition.view(cheat).disqualified_because == "It went around the link."
    admin("disqualify", cheat, "--undo")
    assert competition.ranking() == ["cheat", "bob", "ada"] and competition.idle()
    assert competition.overview().crown.submission_id == before.submission_id


def test_a_submission_disqualified_between_runs_waits_until_that_is_undone(competition, admin):
    ada = competition.enter("ada", 50)
    admin("disqualify", ada)
    view = competition.view(ada)
    assert (view.status, view.queue_position, view.disqualified) == ("pending", None, True)
    assert competition.idle()
    admin("disqualify", ada, "--undo")
    competition.play(50)
    assert competition.ranking() == ["ada"]


def test_a_flag_holds_an_entry_and_a_release_restores_its_place_in_history(competition, admin):
    ada = competition.enter("ada", scored(50, flags=["900 MB went over NVLink."]), 50)
    competition.enter("copier", 50.2, 50.2)
    assert (competition.view(ada).status, competition.ranking()) == ("finished", ["copier"])
    assert admin("held") == f"{ada}  ada  900 MB went over NVLink.\n"
    admin("release", ada)
    assert competition.idle() and competition.ranking() == ["ada", "copier"]
    assert admin("held") == "Nothing is held.\n"


def test_a_backup_is_private_and_overwrites_nothing(competition, admin, tmp_path):
    admin("backup", tmp_path / "copy")
    assert (tmp_path / "copy").stat().st_mode & 0o777 == 0o600
    assert "new file" in admin("backup", tmp_path / "copy", status=2)
    assert "folder that exists" in admin("backup", tmp_path / "absent" / "copy", status=2)
    assert list(tmp_path.glob("*.partial*")) == []
