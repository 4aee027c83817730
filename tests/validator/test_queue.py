"""From verdicts to scores, on both databases."""

import re
from itertools import product

import pytest
import sqlalchemy as sa
from sqlalchemy.exc import OperationalError

from stepjudge.contract.errors import SubmissionError
from stepjudge.contract.verdict import Verdict
from stepjudge.store import transactions
from stepjudge.store.models import Judging, Submission
from stepjudge.validator import claims, queue, scoring
from tests.support import hparams
from tests.validator.scripted import code, crashed, host_fault, scored, wrong

REFUSED = Verdict().failed(SubmissionError("policy_violation", "The policy has changed."))


@pytest.mark.parametrize(
    ("runs", "rate", "verdicts", "outcome"),
    [
        (4, 0.3, [40, 10, 30, 20], ("finished", 20, None)),
        (3, 0.3, [30, 10, 20], ("finished", 20, None)),
        (4, 0.5, [40, 30, crashed(), 20], ("finished", 20, None)),
        (2, 0.3, [crashed(), 50], ("finished", 0, None)),
        (3, 0.5, [30, crashed("deadlock"), crashed()], ("failed_evaluation", None, "deadlock")),
        (2, 0.3, [crashed("timeout")], ("failed_evaluation", None, "timeout")),
        (3, 0.5, [30, crashed("timeout")], ("failed_evaluation", None, "timeout")),
        (2, 0, [crashed(), crashed()], ("failed_evaluation", None, "execution_failed")),
        (4, 0, [30, 30, wrong()], ("failed_evaluation", None, "weight_mismatch")),
        (2, 0, [crashed("missing_logits")], ("failed_evaluation", None, "missing_logits")),
        (2, 0, [REFUSED], ("failed_validation", None, "policy_violation")),
    ],
)
def test_the_score_is_the_low_median_and_only_crashes_are_excused(
    competition, runs, rate, verdicts, outcome
):
    competition.open(evaluation_runs=runs, min_success_rate=rate)
    view = competition.view(competition.enter("ada", *verdicts))
    assert (view.status, view.final_score, view.error_code) == outcome
    assert competition.ranking() == (["ada"] if view.status == "finished" else [])
    assert competition.idle()


@pytest.mark.parametrize("runs", [1, 2, 3, 4, 5])
def test_crashing_never_raises_a_score(runs):
    rules = hparams(evaluation_runs=runs, min_success_rate=0)

    def score(mfus):
        return scoring.decide([scored(m) if m else crashed() for m in mfus], rules).score or 0

    for mfus in product([0, 40, 50], repeat=runs):
        assert all(score([*mfus[:n], 0, *mfus[n + 1 :]]) <= score(mfus) for n in range(runs))


def test_miners_take_turns(competition):
    competition.open(evaluation_runs=1)
    files = [competition.submit(name) for name in ("ada", "ada", "ada", "ada", "bob", "bob")]
    assert [competition.view(identity).queue_position for identity in files] == [1, 3, 5, 6, 2, 4]
    order = competition.play(10, 10, 10)
    for _ in range(2):  # However they keep the queue fed, the others get their turns.
        competition.submit("cy"), competition.submit("dee")
        order += competition.play(10, 10)
    order += competition.play(10, 10, 10)
    assert " ".join(order) == "ada bob ada bob cy dee ada cy dee ada"


def test_a_wrong_result_counts_although_its_round_was_restarted_meanwhile(competition):
    identity = competition.submit("ada")

    def restarted():
        competition.write(lambda session: session.execute(sa.update(Submission).values(round=2)))
        return wrong()

    competition.play(restarted)
    view = competition.view(identity)
    assert (view.status, view.error_code) == ("failed_evaluation", "weight_mismatch")
    assert competition.idle()


def test_the_hosts_faults_are_retried_three_times_and_cost_the_miner_nothing(competition):
    competition.open(min_blocks_between_commits=10_000, retry_seconds=1000)
    identity = competition.submit("ada", code("mine"))
    for back_off in (1000, 4000, 16000):
        competition.play(host_fault())
        competition.pass_time(back_off - 200)
        assert competition.view(identity).status == "pending" and competition.idle()
        competition.pass_time(200)
    competition.play(host_fault())
    view = competition.view(identity)
    assert (view.status, view.error_code, len(view.runs)) == ("error", "docker_failed", 4)
    assert competition.view(competition.submit("ada", code("mine"))).queue_position == 1


def test_others_run_during_a_back_off_and_the_fault_is_no_failed_run(competition):
    competition.open(min_success_rate=1, retry_seconds=1000)
    ada, _ = competition.submit("ada"), competition.submit("bob")
    assert competition.play(20, host_fault(), 10, 10) == ["ada", "ada", "bob", "bob"]
    competition.pass_time(1000)
    competition.play(20)
    assert (competition.view(ada).status, competition.view(ada).final_score) == ("finished", 20)


def test_a_run_on_other_hardware_is_the_hosts_fault(competition):
    view = competition.view(competition.enter("ada", scored(90, season="another")))
    assert (view.status, view.runs[0].verdict.error_code) == ("pending", "season_changed")


def test_a_backlog_shares_seeds_and_a_later_file_gets_new_ones(competition):
    for _ in range(10):
        competition.submit("early")
    competition.play(10)
    competition.submit("late")
    assert competition.play(*[10] * 21)[:4] == ["early", "late", "late", "early"]
    seeds = [job.seed for job in competition.jobs]
    assert seeds[2:] == seeds[2:4] * 10
    assert len(set(seeds)) == 4
    assert all(re.fullmatch("[0-9a-f]{32}", seed) for seed in seeds)


def test_one_judging_runs_at_a_time_and_a_late_or_second_report_is_ignored(competition):
    identity = competition.submit("ada")

    def claim(session):
        return claims.claim(session, 1, 1, competition.now())

    def report(work, verdict):
        return competition.write(queue.report, work.judging, verdict, competition.now())

    lost = competition.write(claim)
    competition.submit("bob")
    assert competition.write(claim) is None
    competition.write(queue.give_up, competition.now(), keep_place=True)
    again = competition.write(claim)
    assert not report(lost, scored(1))
    assert report(again, scored(20))
    assert not report(again, wrong())
    competition.play(30)
    assert [run.verdict.mfu for run in competition.own_runs(identity)] == [20, 30]
    assert [row.state for row in competition.rows(Judging)][:3] == ["given_up", "done", "done"]


@pytest.mark.parametrize(("error", "places"), [(KeyboardInterrupt, [1, 2]), (ValueError, [2, 1])])
def test_a_file_that_crashes_the_daemon_cannot_block_the_queue(competition, error, places):
    def stop():
        raise error

    waiting = competition.submit("ada"), competition.submit("bob")
    competition.script(stop)
    with pytest.raises(error):
        competition.daemon.run()
    competition.open()
    assert [competition.view(identity).queue_position for identity in waiting] == places


def test_a_verdict_outlasts_a_database_that_is_away(competition, monkeypatch):
    report, outages = queue.report, [OperationalError("", None, OSError("refused"))] * 2

    def unreliable(*arguments):
        report(*arguments)
        if outages:
            raise outages.pop()

    monkeypatch.setattr(queue, "report", unreliable)
    monkeypatch.setattr(transactions, "_RETRY_SECONDS", 0)
    view = competition.view(competition.enter("ada", wrong()))
    assert (view.status, len(view.runs), outages) == ("failed_evaluation", 1, [])


def test_seasons_keep_their_scores_apart_and_hand_on_what_waits(competition):
    old = competition.submit("ada", code("same"))
    competition.play(50, 50)
    waiting = competition.enter("bob", 99, host_fault())
    competition.enter("cy", wrong())
    competition.open("second")
    competition.pass_time(60)
    assert competition.ranking() == []
    competition.submit("dee")
    assert sorted(competition.play(20, 20, 20, 20)) == ["bob", "bob", "dee", "dee"]
    assert (competition.view(waiting).spec_version, competition.view(waiting).final_score) == (
        2,
        20,
    )
    assert (competition.view(old).spec_version, competition.view(old).final_score) == (1, 50)
    assert competition.ranking() == ["bob", "dee"]
    competition.open("first")
    overview = competition.overview()
    assert competition.ranking() == ["ada"]
    assert (overview.season, overview.total_submissions, overview.submissions_24h) == (1, 3, 3)
