"""The trail, pauses, the list of miners and the rejudging of a season, through `admin`."""

import json

import pytest
import sqlalchemy as sa

from stepjudge.api import statistics
from stepjudge.contract.errors import HostError
from stepjudge.store.models import Base
from stepjudge.validator import admin as decisions
from stepjudge.validator import season_rejudging
from tests.validator.scripted import ScriptedHost, code, crashed, host_fault, scored, wrong
from tests.validator.test_admin import admin, fail_for_good  # noqa: F401


@pytest.fixture
def ask(admin):  # noqa: F811
    def command(*arguments, status=0, as_json=True):
        output = admin(*arguments, *["--json"] * as_json, status=status)
        return json.loads(output) if as_json else output

    return command


@pytest.fixture
def trail(ask):
    return lambda *options: [
        (event["kind"], event["subject"], event["details"])
        for event in ask("trail", *options)["events"]
    ]


def test_the_trail_tells_a_files_whole_story_and_none_of_its_secrets(competition, ask, trail):
    ada = competition.enter("ada", host_fault("No\nengine."))
    competition.pass_time(30)
    competition.play(40, 42)
    bob = competition.enter("bob", crashed(message="the batches"), wrong())
    own = trail("--subject", ada)
    kinds = [kind for kind, *_ in own]
    assert kinds[:6] == ["upload", "host_fault", "verdict", "verdict", "judged", "verdict"]
    assert kinds[-2:] == ["title_match", "crown"]
    assert (own[0][2]["miner"], own[0][2]["file"]) == ("ada", "ada.py")
    assert (own[1][2]["host"], own[1][2]["error"]) == ("host-1", "No\\nengine.")
    assert [own[2][2]["mfu"], own[4][2]["score"], own[5][2]["run"]] == [40, 40, "audit"]
    rejection = {"status": "failed_evaluation", "score": None, "error_code": "weight_mismatch"}
    assert trail("--limit", 1) == [("judged", bob, rejection)]
    events = ask("trail")["events"]
    assert ask("trail", "--after", events[1]["id"], "--limit", 2)["events"] == events[2:4]
    secrets = ["the batches", *competition.tokens.values(), *(j.seed for j in competition.jobs)]
    assert not [secret for secret in secrets if secret in json.dumps(events)]
    for odd in ("%", "\0", "\udcff"):
        assert trail("--kind", odd) == trail("--subject", odd) == []


def test_every_admin_action_is_in_the_trail_unless_it_failed(competition, ask, trail, tmp_path):
    held = competition.enter("ada", scored(10, flags=["NVLink carried data."]), 10)
    actions = [
        ("add-miner", "bob"),
        ("revoke", "bob"),
        ("release", held),
        ("disqualify", held, "--reason", "a\n\x1b[2J\udcff"),
        ("disqualify", held, "--undo"),
        ("rejudge", held),
        ("pause",),
        ("resume",),
        ("rejudge-season",),
        ("backup", tmp_path / "copy"),
    ]
    token = ask(*actions[0])["token"]
    for action in actions[1:]:
        ask(*action, as_json=False)
    for failing in (("release", held), ("revoke", "nobody"), ("resume",), ("add-miner", "ada")):
        ask(*failing, status=2, as_json=False)
    found = trail("--kind", "admin")
    assert [kind for kind, *_ in found] == [f"admin.{a[0].replace('-', '_')}" for a in actions]
    assert [subject for _, subject, _ in found[:6]] == ["bob", "bob", held, held, held, held]
    shown = ask("trail", "--kind", "admin", as_json=False)
    assert len(shown.splitlines()) == len(actions) and "\x1b" not in shown and token not in shown


def test_a_host_is_in_the_trail_once_for_each_change(competition, trail):
    competition.open("fleet", [host := ScriptedHost(competition, "https://secret.example")])

    def three_tries():
        for _ in range(3):
            competition.pass_time(21_600)
            assert competition.idle(host)

    host.known["seconds"] = 99
    three_tries()
    host.trouble = HostError("unreachable", "Can't reach https://secret.example")
    three_tries()
    host.trouble, host.known = None, {}
    three_tries()
    found = trail("--subject", "host-2")
    assert [kind for kind, *_ in found] == ["host_out", "host_offline", "host_back"]
    assert "99.0 s" in found[0][2]["reason"] and "secret" not in str(trail())
    assert trail("--subject", "host-1") == []


def test_a_pause_lets_a_run_end_starts_no_other_and_outlasts_a_restart(competition, ask):
    def paused_meanwhile():
        assert ask("pause", "--reason", "New disks.\x1b")["running"] == 1
        return 10

    ada = competition.enter("ada", paused_meanwhile)
    competition.submit("bob")
    competition.open()
    assert competition.idle() and len(competition.view(ada).runs) == 1
    public = competition.write(statistics.validator, competition.now()).paused
    assert (public.reason, public.uploads) == ("New disks.\\x1b", False)
    ask("pause", "--uploads", "--reason", "Back at noon.")
    with pytest.raises(HostError, match=r"paused uploads\. Back at noon"):
        competition.submit("cy")
    assert ask("resume") == {"paused": False}
    competition.submit("cy")
    assert competition.play(10, 10, 10, 10) == ["ada", "bob", "bob", "cy"]
    assert ask("resume", status=2)["error_code"] == "invalid_option"


def test_a_repeated_pause_changes_only_the_terms_that_it_names(competition, ask):
    def terms_after(*options):
        answer = ask("pause", *options)
        public = competition.write(statistics.validator, competition.now()).paused
        assert answer["uploads"] == public.uploads
        return public.reason, public.uploads

    assert terms_after("--uploads", "--reason", "New disks.") == ("New disks.", True)
    assert terms_after() == ("New disks.", True)
    assert terms_after("--no-uploads") == ("New disks.", False)
    assert terms_after("--reason", "") == ("", False)


def test_a_pause_holds_back_title_matches_and_checks_of_hosts(competition, ask):
    competition.open("fleet", [host := ScriptedHost(competition, "remote")])
    competition.scripts_matches = True
    ada = competition.enter("ada", 10, 10, on=host)
    ask("pause")
    competition.pass_time(21_600)
    assert competition.idle(host) and len(host.checks) == 1
    ask("resume")
    competition.play(10, on=host)
    assert len(host.checks) == 2 and competition.overview().crown.submission_id == ada


def test_miners_are_listed_with_this_seasons_figures(competition, ask):
    assert ask("miners") == {"miners": []}
    competition.enter("bob", 90, 90)
    competition.open("second")
    competition.enter("ada", 10, 10)
    competition.enter("ada", 12.5, 12.5)
    competition.submit("ada")
    ask("revoke", "bob", as_json=False)
    keys = "miner_hotkey", "revoked", "submissions", "waiting", "best_score"
    assert [[miner[key] for key in keys] for miner in ask("miners")["miners"]] == [
        ["bob", True, 0, 0, None],
        ["ada", False, 3, 1, 12.5],
    ]
    last = ask("miners", as_json=False).splitlines()[-1]
    assert last.split()[:6] == ["2", "ada", "live", "3", "1", "12.50%"]


def everything(store):
    with store.reading() as session:
        return [set(map(str, session.execute(sa.select(t)))) for t in Base.metadata.tables.values()]


def test_a_season_is_rejudged_as_its_preview_says_and_the_preview_changes_nothing(
    competition, ask, store, monkeypatch
):
    monkeypatch.setattr(season_rejudging, "_BATCH", 2)
    competition.enter("earlier", 90, 90)
    competition.open("second")
    ada, bob = competition.enter("ada", 40, 40), competition.enter("bob", wrong())
    banned = competition.enter("banned", 5, 5)
    ask("disqualify", banned, as_json=False)
    twins = []
    for _ in range(2):
        twins.append(competition.submit("twin", code("same")))
        fail_for_good(competition)
    waiting = competition.submit("waiting")

    before = everything(store)
    preview = ask("rejudge-season", "--preview")
    assert "3 files of season 2 would be" in ask("rejudge-season", "--preview", as_json=False)
    assert everything(store) == before
    assert [entry["submission_id"] for entry in preview["queued"]] == [ada, bob, twins[0]]
    assert {entry["submission_id"]: entry["reason"] for entry in preview["skipped"]} == {
        banned: "It is disqualified.",
        twins[1]: f"{twins[0]} has the same code.",
        waiting: "It is still being judged.",
    }
    assert preview["runs"] == 6
    assert ask("rejudge-season") == preview | {"preview": False}
    assert competition.overview().crown.score == 40
    ran = competition.play(*[30] * 8)
    assert sorted(ran) == sorted(["ada", "bob", "twin", "waiting"] * 2) and competition.idle()
    assert [competition.view(each).final_score for each in (ada, bob, twins[0])] == [30] * 3
    assert [run.verdict.mfu for run in competition.view(ada).runs[:2]] == [40, 40]


def test_what_changed_since_the_plan_is_left_out(competition, store):
    files = [competition.enter(name, 10, 10) for name in ("ada", "bob", "cy")]
    plan = competition.write(season_rejudging.plan)
    competition.write(decisions.disqualify, files[0], "")
    competition.write(decisions.rejudge, files[1])
    season_rejudging.carry_out(store, plan)
    assert ([entry.id for entry in plan.queued], list(plan.skipped)) == (files[2:], files[:2])
