"""Several hosts on one queue, and what keeps them fair. Their verdicts are scripted."""

import threading

import pytest

from stepjudge.contract.errors import ConfigError, HostError, SubmissionError
from stepjudge.judge.release import release_hash
from stepjudge.store.models import Draw, Judging, Season
from tests.support import wait_for
from tests.validator.scripted import ScriptedHost, crashed, host_fault, scored, sqlite_only, wrong

GONE = HostError("unreachable", "Can't reach https://secret.example")
SHAPED = {"link": "shaped:200mbit"}


def rate(megabytes):
    return {"communication": {"bytes_per_second": megabytes * 1e6}}


def states(competition):
    return [host.state for host in competition.hosts()]


@pytest.fixture
def fleet(competition):
    hosts = [ScriptedHost(competition, f"https://{name}.secret.example") for name in "ab"]
    competition.open("fleet", hosts)
    assert states(competition) == ["idle", "checking"]
    assert competition.idle(hosts[1]) and states(competition) == ["idle", "idle"]
    return hosts


def test_two_hosts_judge_two_files_at_once_and_never_the_same_one(competition, fleet):
    ada, bob = competition.submit("ada"), competition.submit("bob")

    def look():
        jobs = [host.current_evaluation for host in competition.hosts()]
        assert [(job.submission_id, job.phase) for job in jobs] == [(ada, "steps"), (bob, "steps")]
        assert states(competition) == ["running", "running"]
        return 20

    def meanwhile():
        competition.play(look, 20, on=fleet[1])
        assert competition.idle(fleet[1])
        return 10

    competition.play(meanwhile, on=fleet[0])
    competition.play(10, on=fleet[0])
    assert [competition.view(each).final_score for each in (ada, bob)] == [10, 20]


def test_a_run_goes_to_the_free_host_that_has_its_reference(competition, fleet):
    first, second = fleet
    computed = scored(10, reference_cached=False)
    for name in ("ada", "bob", "cy"):
        competition.submit(name)
    competition.play(computed, computed, on=second)
    assert competition.play(10, on=first) == ["cy"]  # Bob is left to the other host. Both can't be.
    assert competition.play(computed, computed, on=second) == ["bob", "bob"]
    assert competition.idle(first)
    second.free = False
    assert competition.idle(second) and states(competition) == ["idle", "busy"]
    assert competition.play(10, on=first) == ["cy"]


@sqlite_only
@pytest.mark.parametrize(
    ("found", "reason"),
    [
        ({"seconds": 24.9, "image": "tag@another-build", **rate(20)}, None),
        ({"hardware": "Atom"}, "Its hardware is Atom, and the season's is Xeon."),
        ({"link": "unthrottled"}, "Its link is unthrottled"),
        ({"sandbox": "process"}, "Its sandbox is process"),
        ({"image": "old@id"}, "Its image is old, and the season's is tag."),
        ({"software": "torch 2.9"}, "Its software is torch 2.9, and the season's is torch 2.13"),
        ({"season": "other corpus"}, "Its copy of the benchmark"),
        (rate(900), "Its link carries 900.0 MB/s, and the season's 25.0."),
        (rate(5), "Its link carries 5.0 MB/s"),
        ({"seconds": 25.1}, "took 25.1 s, and the standard is 20.0 s"),
        ({"seconds": 14.9}, "took 14.9 s"),
        ({"failure": SubmissionError("weight_mismatch", "secret")}, "file: weight_mismatch."),
    ],
)
def test_a_host_that_differs_from_the_season_is_out(competition, found, reason):
    usual = {"image": "tag@id", **rate(25)}
    odd = ScriptedHost(competition, "odd", **usual | found)
    competition.open("fleet", [ScriptedHost(competition, "usual", **usual), odd], **SHAPED)
    competition.submit("ada")
    competition.script(10)
    assert competition.step(odd) == (reason is None)
    view = competition.hosts()[1]
    assert view.state == ("out" if reason else "idle")
    assert (reason or "") in (view.reason or "") and "secret" not in view.model_dump_json()
    assert view.hardware == found.get("hardware", "Xeon")


def test_the_known_file_runs_periodically_and_a_mended_host_returns(competition, fleet):
    host = fleet[0]
    competition.pass_time(21_000)
    assert competition.idle(host) and len(host.checks) == 1
    host.known["seconds"] = 40
    competition.pass_time(600)
    competition.submit("ada")
    assert competition.idle(host) and states(competition)[0] == "out"
    del host.known["seconds"]
    assert competition.idle(host) and len(host.checks) == 2
    competition.pass_time(30)
    assert competition.play(10, on=host) == ["ada"] and len(host.checks) == 4
    assert host.checks[0].seed == host.checks[1].seed != host.checks[2].seed


@sqlite_only
def test_one_lucky_run_does_not_bring_a_host_back(competition, fleet, monkeypatch):
    host, seconds = fleet[0], iter([40, 20, 40, 20, 20])
    usual = host.check

    def check(rules):
        host.known["seconds"] = next(seconds)
        return usual(rules)

    monkeypatch.setattr(host, "check", check)
    for state in ("out", "out", "idle"):
        competition.pass_time(21_600)
        assert competition.idle(host) and states(competition)[0] == state


@pytest.mark.parametrize(
    ("found", "requeued"),
    [
        ({}, []),
        ({"seconds": 40}, ["ada", "bob"]),
        ({"failure": SubmissionError("timeout", "It is slow.")}, ["ada", "bob"]),
        ({"failure": SubmissionError("weight_mismatch", "It is off.")}, ["ada", "bob", "cy"]),
    ],
)
def test_a_host_that_rejects_everyone_is_checked_and_if_unfit_its_rejections_are_void(
    competition, fleet, found, requeued
):
    host = fleet[0]
    files = {"elsewhere": competition.enter("elsewhere", wrong(), on=fleet[1])}
    files["ada"] = competition.enter("ada", crashed(), crashed(), on=host)
    files["bob"] = competition.enter("bob", crashed("insufficient_mfu"), on=host)
    assert states(competition)[0] == "idle"
    files["cy"] = competition.enter("cy", wrong(), on=host)
    assert states(competition)[0] == "checking"
    host.known = found
    assert competition.idle(host) and states(competition)[0] == ("out" if found else "idle")
    assert [name for name in files if competition.view(files[name]).status == "pending"] == requeued
    if requeued:
        competition.play(10, 10, on=fleet[1])
        assert competition.view(files["ada"]).final_score == 10
        # The references of the old seeds may be as wrong as the host that cached them.
        shared = [draw for draw in competition.rows(Draw) if draw.horizon]
        assert len(shared) == len(files) + ("cy" in requeued)


@sqlite_only
def test_a_crash_on_an_unfit_host_does_not_count_in_a_round_that_goes_on(competition, fleet):
    for name in ("ada", "bob"):
        competition.enter(name, wrong(), on=fleet[0])
    cy = competition.enter("cy", crashed(), on=fleet[0])
    fleet[0].known["seconds"] = 40
    assert competition.idle(fleet[0])
    assert competition.play(30, 10, on=fleet[1]) == ["cy", "cy"] and competition.idle(fleet[1])
    assert competition.view(cy).final_score == 10


@pytest.mark.parametrize("unfit", [False, True])
def test_a_title_match_that_an_unfit_host_spoiled_is_played_again(competition, fleet, unfit):
    first, second = fleet
    competition.enter("holder", 50, 50, on=first)
    competition.scripts_matches = True
    competition.enter("rival", 60, 60, on=second)
    competition.play(50, 40, crashed(), on=first)
    assert states(competition)[0] == "checking"
    competition.play(crashed(), on=first)  # The host has passed one check.
    assert competition.ranking() == ["holder", "rival"] and states(competition)[0] == "checking"
    first.known = {"seconds": 40} if unfit else {}
    assert competition.idle(first)
    if unfit:
        competition.play(50, 60, 60, 50, 50, 60, 60, on=second)
    assert competition.idle(second) and competition.ranking()[0] == ("rival" if unfit else "holder")


@sqlite_only
def test_an_accepted_file_ends_a_run_of_rejections(competition, fleet):
    for name, verdicts in zip("abcd", ([wrong()], [wrong()], [10, 10], [wrong()]), strict=True):
        competition.enter(name, *verdicts, on=fleet[0])
    assert competition.idle(fleet[0]) and len(fleet[0].checks) == 1


@sqlite_only
def test_the_check_after_a_fault_has_a_seed_whose_reference_is_not_cached(competition, fleet):
    host = fleet[0]
    competition.enter("ada", host_fault(), on=host)
    assert competition.idle(host)
    competition.pass_time(21_600)
    competition.play(10, on=host)
    opening, after_fault, periodic = (job.seed for job in host.checks)
    assert opening == periodic != after_fault


def test_a_broken_host_costs_the_queue_one_retry(competition, fleet):
    broken, sound = fleet
    ada, _ = competition.submit("ada"), competition.submit("bob")
    broken.known["failure"] = HostError("docker_failed", "No engine.")
    competition.play(host_fault(), on=broken)
    competition.pass_time(30)
    assert competition.idle(broken) and states(competition) == ["out", "idle"]
    assert competition.play(10, 10, 20, 20, on=sound) == ["bob", "bob", "ada", "ada"]
    assert competition.view(ada).final_score == 20


@sqlite_only
@pytest.mark.parametrize("failure", [GONE, SubmissionError("code_too_large", "secret")])
def test_whatever_a_host_raises_is_its_own_fault_and_tells_no_address(competition, fleet, failure):
    def die():
        fleet[0].trouble = failure
        raise failure

    ada = competition.enter("ada", die, on=fleet[0])
    competition.pass_time(30)
    assert competition.idle(fleet[0]) and states(competition) == ["offline", "idle"]
    competition.play(10, 10, on=fleet[1])
    view = competition.view(ada)
    assert [run.verdict.fault for run in competition.own_runs(ada)] == ["host", None, None]
    assert view.final_score == 10
    assert "secret" not in view.model_dump_json() + str(competition.hosts())
    fleet[0].trouble = None
    assert competition.idle(fleet[0]) and len(fleet[0].checks) == 2
    assert states(competition) == ["idle", "idle"]


def test_a_host_that_leaves_in_mid_run_cannot_report_later(competition, fleet):
    first, second = fleet

    def leave():
        fleet.remove(first)
        competition.daemon.call_roll()
        return 99

    ada = competition.enter("ada", leave, on=first)
    assert states(competition) == ["offline", "idle"]
    competition.pass_time(30)
    competition.play(10, 10, on=second)
    assert [run.verdict.mfu for run in competition.own_runs(ada)] == [0, 10, 10]
    competition.pass_time(86_400)
    assert states(competition) == ["idle"]


@pytest.mark.parametrize(("changes", "resumed"), [({}, True), ({"eval_timeout": 9}, False)])
def test_a_restart_resumes_a_remote_job_unless_the_settings_changed(
    competition, fleet, changes, resumed
):
    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        competition.enter("ada", stop, on=fleet[0])
    competition.open("fleet", fleet, **changes)
    competition.play(10, on=fleet[0])
    assert len(set(fleet[0].job_ids)) == len(fleet[0].checks) == (1 if resumed else 2)
    assert [row.state for row in competition.rows(Judging)] == ["given_up"] * (not resumed) + [
        "done"
    ]
    assert competition.jobs[0].seed == competition.jobs[1].seed


@sqlite_only
def test_adding_a_worker_keeps_the_standard_and_the_running_jobs(competition, fleet):
    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        competition.enter("ada", stop, on=fleet[0])
    slow = ScriptedHost(competition, "slow", seconds=40)
    competition.open("fleet", [slow, *fleet], urls=["another", "the fleet"])
    competition.play(10, on=fleet[0])
    assert len(set(fleet[0].job_ids)) == 1 and not slow.checks
    competition.open("fleet", [slow], urls=["another"])
    assert competition.idle(slow) and states(competition)[2] == "out"
    competition.open("fleet", [slow], urls=["none of those"])
    assert states(competition) == ["idle"]


@sqlite_only
@pytest.mark.parametrize(("times", "standard"), [((40, 21, 19), 21), ((80, 40, 41, 9, 39), 40)])
def test_new_settings_do_not_make_an_odd_host_the_standard(competition, fleet, times, standard):
    hosts = [ScriptedHost(competition, f"{seconds} s", seconds=seconds) for seconds in times]
    competition.open("fleet", hosts, notes="changed")
    assert competition.rows(Season)[-1].standard["known_file_seconds"] == standard


@sqlite_only
def test_the_standard_has_this_release_and_the_commonest_software(competition, fleet):
    kinds = ["stale"] * 3 + [f"torch {n}, {release_hash()}" for n in (3, 4, 4)]
    hosts = [ScriptedHost(competition, str(n), software=kind) for n, kind in enumerate(kinds)]
    competition.open("fleet", hosts, notes="changed")
    assert competition.rows(Season)[-1].standard["software"] == kinds[-1]


@sqlite_only
def test_a_crash_of_the_daemon_gives_up_only_the_job_that_may_have_caused_it(competition, fleet):
    release = threading.Event()

    def crash():
        wait_for(lambda: len(competition.jobs) == 2)
        raise ZeroDivisionError

    def linger():
        release.wait(120)
        return 10

    competition.submit("ada"), competition.submit("bob")
    competition.script(crash, linger)
    competition.daemon.dispatchers.clear()
    with pytest.raises(ZeroDivisionError):
        competition.daemon.run()
    assert sorted(row.state for row in competition.rows(Judging)) == ["given_up", "running"]
    release.set()
    wait_for(lambda: "done" in [row.state for row in competition.rows(Judging)])


@sqlite_only
def test_the_hosts_of_a_cluster_that_is_away_at_a_restart_are_offline(competition, fleet):
    class Away(list):
        def __iter__(self):
            raise GONE

    with pytest.raises(HostError):
        competition.open("fleet", Away())
    assert states(competition) == ["offline", "offline"]


def test_a_title_match_stays_on_one_host_and_starts_anew_if_that_is_lost(competition, fleet):
    first, second = fleet
    competition.enter("holder", 50, 50, on=first)
    competition.scripts_matches = True
    competition.enter("rival", 60, 60, on=second)
    assert competition.play(10, on=first) == ["holder"] and competition.idle(second)
    assert competition.play(50, on=first) == ["rival"]
    first.trouble = GONE
    assert competition.idle(first)
    assert competition.play(50, 50, 50, 50, on=second) == ["holder", "rival", "rival", "holder"]
    assert competition.ranking() == ["holder", "rival"] and competition.idle(second)


@sqlite_only
def test_a_title_match_leaves_a_host_that_keeps_failing_at_it(competition, fleet):
    first, second = fleet
    competition.enter("holder", 50, 50, on=first)
    competition.scripts_matches = True
    competition.enter("rival", 60, 60, on=second)
    competition.play(host_fault(), on=first)
    for _ in range(3):
        competition.pass_time(1000)
        assert competition.idle(second)
        competition.play(host_fault(), on=first)
    assert competition.play(50, 60, 60, 50, on=second) == ["holder", "rival", "rival", "holder"]
    competition.play(50, 60, 60, on=second)
    assert competition.ranking() == ["rival", "holder"]


@sqlite_only
def test_an_audit_moves_to_another_host_without_the_pairs(competition, fleet):
    first, second = fleet
    competition.enter("holder", 50, 50, on=first)
    competition.scripts_matches = True
    competition.enter("rival", 60, 60, on=first)
    competition.play(50, 60, 60, 50, 50, 60, on=first)
    first.trouble = GONE
    assert competition.idle(first) and competition.play(60, on=second) == ["rival"]
    assert (competition.jobs[-1].mode, competition.ranking()[0]) == ("audit", "rival")


@sqlite_only
def test_an_audit_on_another_host_is_not_held_to_the_speed_of_the_pairs(competition, fleet):
    first, second = fleet
    competition.enter("holder", 50, 50, on=first)
    competition.scripts_matches = True
    competition.enter("rival", 60, 60, on=first)
    competition.play(50, 60, 60, 50, 50, 60, on=first)
    first.trouble = GONE
    assert competition.idle(first)
    competition.play(52, 52, 52, on=second)
    assert competition.ranking()[0] == "rival"


@sqlite_only
def test_cpus_of_one_kind_score_against_the_peak_that_opened_the_season(competition):
    first, second = (
        ScriptedHost(competition, str(n), hardware="Epyc", peak_tflops=n) for n in (3, 4)
    )
    competition.open("fleet", [first, second])
    competition.enter("ada", 10, 10, on=second)
    competition.open("fleet", [second], notes="The first host was given back.")
    competition.enter("bob", 5, 5, on=second)
    assert [job.hparams.mfu.cpu_peak_tflops for job in competition.jobs] == [3] * 4
    assert competition.ranking() == ["ada", "bob"]


@sqlite_only
def test_a_stray_host_opens_no_season_but_new_hardware_with_new_settings_does(competition, fleet):
    competition.enter("ada", 10, 10, on=fleet[0])
    stray = ScriptedHost(competition, "stray", hardware="Atom")
    competition.open("fleet", [stray])
    assert competition.idle(stray) and states(competition) == ["offline", "offline", "out"]
    competition.open("fleet", [stray, fleet[1]], notes="changed")
    assert competition.ranking() == ["ada"]
    competition.open("fleet", [stray], notes="changed again")
    assert competition.ranking() == [] and states(competition) == ["idle"]


@sqlite_only
def test_a_daemon_without_one_fit_host_does_not_open(competition, tmp_path):
    def refusal(kind, *hosts, **changes):
        with pytest.raises(kind) as caught:
            competition.open("fleet", list(hosts), **changes)
        return caught.value.message

    assert "no live node" in refusal(HostError)
    assert "--sandbox process" in refusal(
        HostError, ScriptedHost(competition, "a", sandbox="process")
    )
    unsuited = ScriptedHost(
        competition, "a", failure=SubmissionError("warmup_failed", "No layers.")
    )
    assert "set known_file" in refusal(ConfigError, unsuited)
    assert "known_file: " in refusal(ConfigError, known_file=str(tmp_path / "absent.py"))
    assert competition.overview().season == 1


@sqlite_only
def test_the_known_file_fits_the_ranks_and_has_no_mfu_to_reach(competition):
    host = ScriptedHost(competition, "a")
    competition.open("fleet", [host], docker={"num_gpus": 2}, mfu={"min_mfu": 50})
    assert "return {'pp_size': 2}" in host.checks[-1].source.text
    assert host.checks[-1].hparams.mfu.min_mfu is None


@sqlite_only
def test_files_wait_while_the_daemons_own_machine_is_offline(competition, caplog):
    local = competition.daemon.dispatchers["this machine"].host
    local.trouble = HostError("gpu_failed", "NVML has lost the GPUs. Restart the container.")
    identity = competition.submit()
    assert competition.idle() and states(competition) == ["offline"]
    assert "Restart the container" in caplog.text and not competition.view(identity).runs
    local.trouble = None
    assert competition.play(10, 10) == ["ada", "ada"]
    assert (competition.ranking(), states(competition)) == (["ada"], ["idle"])
