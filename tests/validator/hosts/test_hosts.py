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


def states(contest):
    return [host.state for host in contest.hosts()]


@pytest.fixture
def fleet(contest):
    hosts = [ScriptedHost(contest, f"https://{name}.secret.example") for name in "ab"]
    contest.open("fleet", hosts)
    assert states(contest) == ["idle", "checking"]
    assert contest.idle(hosts[1]) and states(contest) == ["idle", "idle"]
    return hosts


def test_two_hosts_judge_two_files_at_once_and_never_the_same_one(contest, fleet):
    ada, bob = contest.submit("ada"), contest.submit("bob")

    def look():
        jobs = [host.current_evaluation for host in contest.hosts()]
        assert [(job.submission_id, job.phase) for job in jobs] == [(ada, "steps"), (bob, "steps")]
        assert states(contest) == ["running", "running"]
        return 20

    def meanwhile():
        contest.play(look, 20, on=fleet[1])
        assert contest.idle(fleet[1])
        return 10

    contest.play(meanwhile, on=fleet[0])
    contest.play(10, on=fleet[0])
    assert [contest.view(each).final_score for each in (ada, bob)] == [10, 20]


def test_a_run_goes_to_the_free_host_that_has_its_reference(contest, fleet):
    first, second = fleet
    computed = scored(10, reference_cached=False)
    for name in ("ada", "bob", "cy"):
        contest.submit(name)
    contest.play(computed, computed, on=second)
    assert contest.play(10, on=first) == ["cy"]  # Bob is left to the other host. Both can't be.
    assert contest.play(computed, computed, on=second) == ["bob", "bob"]
    assert contest.idle(first)
    second.free = False
    assert contest.idle(second) and states(contest) == ["idle", "busy"]
    assert contest.play(10, on=first) == ["cy"]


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
def test_a_host_that_differs_from_the_season_is_out(contest, found, reason):
    usual = {"image": "tag@id", **rate(25)}
    odd = ScriptedHost(contest, "odd", **usual | found)
    contest.open("fleet", [ScriptedHost(contest, "usual", **usual), odd], **SHAPED)
    contest.submit("ada")
    contest.script(10)
    assert contest.step(odd) == (reason is None)
    view = contest.hosts()[1]
    assert view.state == ("out" if reason else "idle")
    assert (reason or "") in (view.reason or "") and "secret" not in view.model_dump_json()
    assert view.hardware == found.get("hardware", "Xeon")


def test_the_known_file_runs_periodically_and_a_mended_host_returns(contest, fleet):
    host = fleet[0]
    contest.pass_time(21_000)
    assert contest.idle(host) and len(host.checks) == 1
    host.known["seconds"] = 40
    contest.pass_time(600)
    contest.submit("ada")
    assert contest.idle(host) and states(contest)[0] == "out"
    del host.known["seconds"]
    assert contest.idle(host) and len(host.checks) == 2
    contest.pass_time(30)
    assert contest.play(10, on=host) == ["ada"] and len(host.checks) == 4
    assert host.checks[0].seed == host.checks[1].seed != host.checks[2].seed


@sqlite_only
def test_one_lucky_run_does_not_bring_a_host_back(contest, fleet, monkeypatch):
    host, seconds = fleet[0], iter([40, 20, 40, 20, 20])
    usual = host.check

    def check(rules):
        host.known["seconds"] = next(seconds)
        return usual(rules)

    monkeypatch.setattr(host, "check", check)
    for state in ("out", "out", "idle"):
        contest.pass_time(21_600)
        assert contest.idle(host) and states(contest)[0] == state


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
    contest, fleet, found, requeued
):
    host = fleet[0]
    files = {"elsewhere": contest.enter("elsewhere", wrong(), on=fleet[1])}
    files["ada"] = contest.enter("ada", crashed(), crashed(), on=host)
    files["bob"] = contest.enter("bob", crashed("insufficient_mfu"), on=host)
    assert states(contest)[0] == "idle"
    files["cy"] = contest.enter("cy", wrong(), on=host)
    assert states(contest)[0] == "checking"
    host.known = found
    assert contest.idle(host) and states(contest)[0] == ("out" if found else "idle")
    assert [name for name in files if contest.view(files[name]).status == "pending"] == requeued
    if requeued:
        contest.play(10, 10, on=fleet[1])
        assert contest.view(files["ada"]).final_score == 10
        # The references of the old seeds may be as wrong as the host that cached them.
        assert len(contest.rows(Draw)) == len(files) + ("cy" in requeued)


@sqlite_only
def test_a_crash_on_an_unfit_host_does_not_count_in_a_round_that_goes_on(contest, fleet):
    for name in ("ada", "bob"):
        contest.enter(name, wrong(), on=fleet[0])
    cy = contest.enter("cy", crashed(), on=fleet[0])
    fleet[0].known["seconds"] = 40
    assert contest.idle(fleet[0])
    assert contest.play(30, 10, on=fleet[1]) == ["cy", "cy"] and contest.idle(fleet[1])
    assert contest.view(cy).final_score == 10


@pytest.mark.parametrize("unfit", [False, True])
def test_a_title_rerun_that_an_unfit_host_spoiled_is_played_again(contest, fleet, unfit):
    first, second = fleet
    contest.enter("holder", 50, 50, on=first)
    contest.enter("rival", 60, 60, on=second)
    contest.play(50, 60, 50, crashed(), on=first)
    assert contest.ranking() == ["holder", "rival"] and states(contest)[0] == "checking"
    first.known = {"seconds": 40} if unfit else {}
    assert contest.idle(first)
    if unfit:
        contest.play(50, 60, 60, 50, on=second)
    assert contest.idle(second) and contest.ranking()[0] == ("rival" if unfit else "holder")


@sqlite_only
def test_an_accepted_file_ends_a_run_of_rejections(contest, fleet):
    for name, verdicts in zip("abcd", ([wrong()], [wrong()], [10, 10], [wrong()]), strict=True):
        contest.enter(name, *verdicts, on=fleet[0])
    assert contest.idle(fleet[0]) and len(fleet[0].checks) == 1


@sqlite_only
def test_the_check_after_a_fault_has_a_seed_whose_reference_is_not_cached(contest, fleet):
    host = fleet[0]
    contest.enter("ada", host_fault(), on=host)
    assert contest.idle(host)
    contest.pass_time(21_600)
    contest.play(10, on=host)
    opening, after_fault, periodic = (job.seed for job in host.checks)
    assert opening == periodic != after_fault


def test_a_broken_host_costs_the_queue_one_retry(contest, fleet):
    broken, sound = fleet
    ada, _ = contest.submit("ada"), contest.submit("bob")
    broken.known["failure"] = HostError("docker_failed", "No engine.")
    contest.play(host_fault(), on=broken)
    contest.pass_time(30)
    assert contest.idle(broken) and states(contest) == ["out", "idle"]
    assert contest.play(10, 10, 20, 20, on=sound) == ["bob", "bob", "ada", "ada"]
    assert contest.view(ada).final_score == 20


@sqlite_only
@pytest.mark.parametrize("failure", [GONE, SubmissionError("code_too_large", "secret")])
def test_whatever_a_host_raises_is_its_own_fault_and_tells_no_address(contest, fleet, failure):
    def die():
        fleet[0].trouble = failure
        raise failure

    ada = contest.enter("ada", die, on=fleet[0])
    contest.pass_time(30)
    assert contest.idle(fleet[0]) and states(contest) == ["offline", "idle"]
    contest.play(10, 10, on=fleet[1])
    view = contest.view(ada)
    assert [run.verdict.fault for run in view.runs] == ["host", None, None]
    assert view.final_score == 10
    assert "secret" not in view.model_dump_json() + str(contest.hosts())
    fleet[0].trouble = None
    assert contest.idle(fleet[0]) and len(fleet[0].checks) == 2
    assert states(contest) == ["idle", "idle"]


def test_a_host_that_leaves_in_mid_run_cannot_report_later(contest, fleet):
    first, second = fleet

    def leave():
        fleet.remove(first)
        contest.daemon.call_roll()
        return 99

    ada = contest.enter("ada", leave, on=first)
    assert states(contest) == ["offline", "idle"]
    contest.pass_time(30)
    contest.play(10, 10, on=second)
    assert [run.verdict.mfu for run in contest.view(ada).runs] == [0, 10, 10]
    contest.pass_time(86_400)
    assert states(contest) == ["idle"]


@pytest.mark.parametrize(("changes", "resumed"), [({}, True), ({"eval_timeout": 9}, False)])
def test_a_restart_resumes_a_remote_job_unless_the_settings_changed(
    contest, fleet, changes, resumed
):
    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        contest.enter("ada", stop, on=fleet[0])
    contest.open("fleet", fleet, **changes)
    contest.play(10, on=fleet[0])
    assert len(set(fleet[0].job_ids)) == len(fleet[0].checks) == (1 if resumed else 2)
    assert [row.state for row in contest.rows(Judging)] == ["given_up"] * (not resumed) + ["done"]
    assert contest.jobs[0].seed == contest.jobs[1].seed


@sqlite_only
def test_adding_a_worker_keeps_the_standard_and_the_running_jobs(contest, fleet):
    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        contest.enter("ada", stop, on=fleet[0])
    slow = ScriptedHost(contest, "slow", seconds=40)
    contest.open("fleet", [slow, *fleet], urls=["another", "the fleet"])
    contest.play(10, on=fleet[0])
    assert len(set(fleet[0].job_ids)) == 1 and not slow.checks
    contest.open("fleet", [slow], urls=["another"])
    assert contest.idle(slow) and states(contest)[2] == "out"
    contest.open("fleet", [slow], urls=["none of those"])
    assert states(contest) == ["idle"]


@sqlite_only
@pytest.mark.parametrize(("times", "standard"), [((40, 21, 19), 21), ((80, 40, 41, 9, 39), 40)])
def test_new_settings_do_not_make_an_odd_host_the_standard(contest, fleet, times, standard):
    hosts = [ScriptedHost(contest, f"{seconds} s", seconds=seconds) for seconds in times]
    contest.open("fleet", hosts, notes="changed")
    assert contest.rows(Season)[-1].standard["known_file_seconds"] == standard


@sqlite_only
def test_the_standard_has_this_release_and_the_commonest_software(contest, fleet):
    kinds = ["stale"] * 3 + [f"torch {n}, {release_hash()}" for n in (3, 4, 4)]
    hosts = [ScriptedHost(contest, str(n), software=kind) for n, kind in enumerate(kinds)]
    contest.open("fleet", hosts, notes="changed")
    assert contest.rows(Season)[-1].standard["software"] == kinds[-1]


@sqlite_only
def test_a_crash_of_the_daemon_gives_up_only_the_job_that_may_have_caused_it(contest, fleet):
    release = threading.Event()

    def crash():
        wait_for(lambda: len(contest.jobs) == 2)
        raise ZeroDivisionError

    def linger():
        release.wait(120)
        return 10

    contest.submit("ada"), contest.submit("bob")
    contest.script(crash, linger)
    contest.daemon.stations.clear()
    with pytest.raises(ZeroDivisionError):
        contest.daemon.run()
    assert sorted(row.state for row in contest.rows(Judging)) == ["given_up", "running"]
    release.set()
    wait_for(lambda: "done" in [row.state for row in contest.rows(Judging)])


@sqlite_only
def test_the_hosts_of_a_cluster_that_is_away_at_a_restart_are_offline(contest, fleet):
    class Away(list):
        def __iter__(self):
            raise GONE

    with pytest.raises(HostError):
        contest.open("fleet", Away())
    assert states(contest) == ["offline", "offline"]


def test_a_title_rerun_stays_on_one_host_and_starts_anew_if_that_is_lost(contest, fleet):
    first, second = fleet
    contest.enter("holder", 50, 50, on=first)
    contest.enter("rival", 60, 60, on=second)  # Clear on one host, and in doubt between two.
    assert contest.play(10, on=first) == ["holder"] and contest.idle(second)
    assert contest.play(50, on=first) == ["rival"]
    first.trouble = GONE
    assert contest.idle(first)
    assert contest.play(50, 50, 50, 50, on=second) == ["holder", "rival", "rival", "holder"]
    assert contest.ranking() == ["holder", "rival"] and contest.idle(second)


@sqlite_only
def test_a_title_rerun_leaves_a_host_that_keeps_failing_at_it(contest, fleet):
    first, second = fleet
    contest.enter("holder", 50, 50, on=first)
    contest.enter("rival", 60, 60, on=second)
    contest.play(host_fault(), on=first)
    for _ in range(3):
        contest.pass_time(1000)
        assert contest.idle(second)
        contest.play(host_fault(), on=first)
    assert contest.play(50, 60, 60, 50, on=second) == ["holder", "rival", "rival", "holder"]
    assert contest.ranking() == ["rival", "holder"]


def test_a_clear_win_on_the_same_host_needs_no_rerun(contest, fleet):
    contest.enter("holder", 50, 50, on=fleet[1])
    contest.enter("rival", 60, 60, on=fleet[1])
    assert contest.ranking() == ["rival", "holder"]


@sqlite_only
def test_cpus_of_one_kind_score_against_the_peak_that_opened_the_season(contest):
    first, second = (ScriptedHost(contest, str(n), hardware="Epyc", peak_tflops=n) for n in (3, 4))
    contest.open("fleet", [first, second])
    contest.enter("ada", 10, 10, on=second)
    contest.open("fleet", [second], notes="The first host was given back.")
    contest.enter("bob", 5, 5, on=second)
    assert [job.hparams.mfu.cpu_peak_tflops for job in contest.jobs] == [3] * 4
    assert contest.ranking() == ["ada", "bob"]


@sqlite_only
def test_a_stray_host_opens_no_season_but_new_hardware_with_new_settings_does(contest, fleet):
    contest.enter("ada", 10, 10, on=fleet[0])
    stray = ScriptedHost(contest, "stray", hardware="Atom")
    contest.open("fleet", [stray])
    assert contest.idle(stray) and states(contest) == ["offline", "offline", "out"]
    contest.open("fleet", [stray, fleet[1]], notes="changed")
    assert contest.ranking() == ["ada"]
    contest.open("fleet", [stray], notes="changed again")
    assert contest.ranking() == [] and states(contest) == ["idle"]


@sqlite_only
def test_a_daemon_without_one_fit_host_does_not_open(contest, tmp_path):
    def refusal(kind, *hosts, **changes):
        with pytest.raises(kind) as caught:
            contest.open("fleet", list(hosts), **changes)
        return caught.value.message

    assert "no live node" in refusal(HostError)
    assert "--sandbox process" in refusal(HostError, ScriptedHost(contest, "a", sandbox="process"))
    unsuited = ScriptedHost(contest, "a", failure=SubmissionError("warmup_failed", "No layers."))
    assert "set known_file" in refusal(ConfigError, unsuited)
    assert "known_file: " in refusal(ConfigError, known_file=str(tmp_path / "absent.py"))
    assert contest.overview().season == 1


@sqlite_only
def test_the_known_file_fits_the_ranks_and_has_no_mfu_to_reach(contest):
    host = ScriptedHost(contest, "a")
    contest.open("fleet", [host], docker={"num_gpus": 2}, mfu={"min_mfu": 50})
    assert "return {'pp_size': 2}" in host.checks[-1].source.text
    assert host.checks[-1].hparams.mfu.min_mfu is None
