"""A competition with the real intake, daemon and database, but scripted verdicts and time."""

from datetime import timedelta
from itertools import count
from unittest.mock import patch

import pytest
import sqlalchemy as sa

from stepjudge.api import statistics, submissions
from stepjudge.api.hosts import current_jobs, describe_hosts
from stepjudge.contract.errors import HostError, SubmissionError
from stepjudge.contract.source import Source
from stepjudge.contract.verdict import Check, Diagnostics, Verdict
from stepjudge.fleet.evaluators.base import Host, Listed
from stepjudge.judge.release import release_hash
from stepjudge.store.models import HostRecord, Judging, Submission, utc_now
from stepjudge.validator import admin, claims, intake, miners
from stepjudge.validator.daemon import Daemon
from tests.support import hparams

# For tests of what can't depend on the database.
sqlite_only = pytest.mark.parametrize("new_database", ["sqlite"], indirect=True)


def code(mark):
    return (
        f"MARK = {mark!r}\ndef inner_steps(model, data_iterator, optimizer, num_steps, device): 0\n"
    )


def scored(mfu, **notes):
    notes = Diagnostics(strategy={"dp_size": 1}, **notes)
    figures = {"mfu": mfu, "tps": 100 * mfu, "total_tokens": 640, "wall_time_seconds": 2.5}
    return Verdict(success=True, **figures, diagnostics=notes)


def crashed(error_code="execution_failed", message="rank 0 failed: ZeroDivisionError", **details):
    return scored(0).failed(SubmissionError(error_code, message, **details))


def wrong(value=0.9):
    verdict = scored(0, checks=[Check(name="update", value=value, limit=0.01)])
    return verdict.failed(SubmissionError("weight_mismatch", "The weights never moved."))


def host_fault(message="The engine went away."):
    return Verdict().failed(HostError("docker_failed", message))


class ScriptedHost(Host):
    """`known` is what it says to the known file: changes to the usual verdict, or a failure."""

    def __init__(self, competition, address, **known):
        self.competition, self.address, self.known = competition, address, known
        self.trouble, self.free, self.checks, self.job_ids = None, True, [], []

    def is_free(self, patience):
        if self.trouble:
            raise self.trouble
        return self.free

    def evaluate(self, job_id, job, on_phase):
        self.is_free(0)
        if job.source.name.startswith("train"):
            self.checks.append(job)
            return self.check(job.hparams)
        if verdict := self.competition.plays_itself(job_id):
            return verdict
        self.job_ids.append(job_id)
        return self.competition.judge(job, on_phase)

    def check(self, rules):
        usual = {"hardware": "Xeon", "sandbox": "bubblewrap", "link": rules.link}
        usual["software"] = f"torch 2.13, {release_hash()}"
        notes = usual | self.known
        notes["peak_tflops"] = rules.mfu.cpu_peak_tflops or notes.get("peak_tflops")
        key = f"{self.competition.season} {notes['hardware']} {float(notes['peak_tflops'] or 0)}"
        verdict = scored(10, **{"season": key} | notes)
        verdict.wall_time_seconds = notes.get("seconds", 20)
        return verdict.failed(notes["failure"]) if "failure" in notes else verdict


class ScriptedCompetition:
    def __init__(self, store, monkeypatch):
        self.store = store
        self._local = ScriptedHost(self, "this machine")
        self.jobs = []
        self.scripts_matches = False
        """Otherwise title matches and audits play themselves, with each file at its score."""
        self.tokens = {}
        self._uids = {}
        self._script = []
        self._marks = count()
        self._ahead = timedelta()
        for module in ("intake", "daemon", "hosts.dispatcher", "admin"):
            monkeypatch.setattr(f"stepjudge.validator.{module}.utc_now", self.now)
        monkeypatch.setattr("stepjudge.api.routes.utc_now", self.now)
        monkeypatch.setattr("stepjudge.api.page.routes.utc_now", self.now)
        monkeypatch.setattr(
            "stepjudge.validator.hosts.opening.survey",
            lambda rules, sandbox: self._local.check(rules).diagnostics,
        )
        self.open()

    def now(self):
        return utc_now() + self._ahead

    def pass_time(self, seconds):
        self._ahead += timedelta(seconds=seconds)

    def open(self, season="first", fleet=None, urls=("the fleet",), **changes):
        """Start the daemon, or start it again. `fleet` is a list of remote hosts."""
        rules = hparams(**{"docker": {"num_gpus": 1}, "min_blocks_between_commits": 0} | changes)
        self.season = season
        evaluator = Listed([self._local] if fleet is None else fleet, remote=fleet is not None)
        self.daemon = Daemon(self.store, rules, "auto", evaluator, [] if fleet is None else urls)
        self.daemon.call_roll()

    def step(self, host=None):
        dispatcher = self.daemon.dispatchers[(host or self._local).address]
        self._play_matches(dispatcher)
        worked = dispatcher.step()
        self._play_matches(dispatcher)
        return worked

    def _play_matches(self, dispatcher):
        while not self.scripts_matches and self.overview().challenger_id:
            # A host that has no run of the match must not take one from the queue instead.
            with patch.object(claims, "_next_in_queue", return_value=None):
                if dispatcher.retired.is_set() or not self._is_ready(dispatcher):
                    return
                if not dispatcher.step():
                    return

    def _is_ready(self, dispatcher):
        with self.store.reading() as session:
            idle = session.get(HostRecord, dispatcher.number).state == "idle"
            return idle and claims.resume(session, dispatcher.number) is None

    def plays_itself(self, job_id):
        with self.store.reading() as session:
            judging = session.scalars(sa.select(Judging).filter_by(job_id=job_id)).one()
            if judging.title_match and not self.scripts_matches:
                return scored(session.get(Submission, judging.submission).score)
        return None

    def miner(self, name):
        if name not in self._uids:
            miner, self.tokens[name] = self.write(miners.add_miner, name)
            self._uids[name] = miner.uid
        return self._uids[name]

    def submit(self, name="ada", text=None):
        source = Source(f"{name}.py", text or code(next(self._marks)))
        return intake.receive(self.store, self.miner(name), source)

    def script(self, *verdicts):
        """Each is a verdict, an MFU, or a function that is called in mid-run and returns one."""
        self._script += verdicts

    def play(self, *verdicts, on=None):
        """Run one judging for each. Returns whose files ran."""
        self.script(*verdicts)
        for _ in verdicts:
            assert self.step(on), "nothing was due"
        return [job.source.name.removesuffix(".py") for job in self.jobs[-len(verdicts) :]]

    def enter(self, name, *verdicts, on=None):
        identity = self.submit(name)
        assert self.play(*verdicts, on=on) == [name] * len(verdicts)
        return identity

    def idle(self, host=None):
        return not self.step(host)

    def write(self, function, *arguments, **options):
        with self.store.writing() as session:
            return function(session, *arguments, **options)

    def rows(self, model):
        with self.store.reading() as session:
            return session.scalars(sa.select(model).order_by(*model.__table__.primary_key)).all()

    def view(self, identity):
        with self.store.reading() as session:
            return submissions.diagnose(session, admin.find_submission(session, identity))

    def own_runs(self, identity):
        return [run for run in self.view(identity).runs if not run.title_rerun]

    def overview(self):
        with self.store.reading() as session:
            return statistics.overview(session, self.now())

    def ranking(self):
        with self.store.reading() as session:
            return [entry.miner_hotkey for entry in statistics.leaderboard(session, 50, 0)]

    def hosts(self):
        with self.store.reading() as session:
            return describe_hosts(session, current_jobs(session), True, self.now())

    def judge(self, job, on_phase):
        self.jobs.append(job)
        on_phase("steps")
        verdict = self._script.pop(0)
        verdict = verdict() if callable(verdict) else verdict
        verdict = verdict if isinstance(verdict, Verdict) else scored(verdict)
        return verdict.model_copy(update={"seed": job.seed})
