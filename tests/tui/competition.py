"""A real API on loopback, over a database that the validator's own functions fill."""

import itertools
import threading

import uvicorn

from stepjudge.api.app import create_app
from stepjudge.api.server import listen
from stepjudge.contract.errors import SubmissionError
from stepjudge.contract.source import Source
from stepjudge.contract.verdict import Check, Diagnostics, Verdict
from stepjudge.contract.views import HostFacts
from stepjudge.store.models import Judging, Submission, utc_now
from stepjudge.validator import claims, intake, miners, queue
from stepjudge.validator.hosts import roster
from stepjudge.validator.seasons import open_season
from stepjudge.validator.standings import current_season
from tests.support import hparams, submission, wait_for


def passed(mfu, **notes):
    checks = [Check(name="update", value=mfu / 1e5, limit=0.02)]
    diagnostics = Diagnostics(strategy={"tp_size": 4}, checks=checks, **notes)
    return Verdict(success=True, mfu=mfu, tps=1234, wall_time_seconds=1.5, diagnostics=diagnostics)


def rejected(message="The weights differ from the reference's.", subject="lm_head.weight"):
    checks = [
        Check(name="tokens", value=0, limit=0),
        Check(name="update", value=0.5, limit=0.02, subject=subject),
    ]
    verdict = Verdict(diagnostics=Diagnostics(strategy={"tp_size": 4}, checks=checks))
    # Not through `failed`, which would clean the message before the board saw it.
    failure = verdict.failed(SubmissionError("weight_mismatch", ""))
    return failure.model_copy(update={"error": message})


class Competition:
    def __init__(self, store):
        self.store = store
        self.app = create_app(store)
        self.port = 0
        self._server = None
        self._files = itertools.count()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def serve(self):
        """On the same port as before, if it has served already."""
        listener = listen("127.0.0.1", self.port)
        self.port = listener.getsockname()[1]
        self._server = uvicorn.Server(uvicorn.Config(self.app, log_config=None, ws="none"))
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        wait_for(lambda: self._server.started)

    def stop(self):
        self._server.should_exit = True
        self._thread.join()

    def open(self, **changes):
        with self.store.writing() as session:
            open_season(session, "season", hparams(**changes), utc_now())
        self.host = self.add_host("first")

    def add_host(self, address, objection=None, **facts):
        with self.store.writing() as session:
            number = roster.enlist(session, [address], utc_now())[address]
            roster.record_check(session, number, HostFacts(**facts), objection, None, utc_now())
        return number

    def submit(self, name, strategy='"tp"', top=""):
        with self.store.writing() as session:
            uid = miners.add_miner(session, name)[0].uid
        text = submission(top=f"VARIANT = {next(self._files)}\n{top}").replace('"tp"', strategy)
        return intake.receive(self.store, uid, Source("train.py", text))

    def claim(self, phase="steps"):
        with self.store.writing() as session:
            work = claims.claim(session, current_season(session).number, self.host, utc_now())
            queue.set_phase(session, work.judging, phase)
        return work.judging

    def judge(self, *verdicts):
        for verdict in verdicts:
            judging = self.claim()
            with self.store.writing() as session:
                queue.report(session, judging, verdict, utc_now())

    def score(self, name, mfu, **file):
        identity = self.submit(name, **file)
        self.judge(passed(mfu), passed(mfu))
        self.play_matches()
        return identity

    def play_matches(self):
        """Each file runs at its score, until nobody challenges."""
        while self._challenger():
            judging = self.claim()
            with self.store.writing() as session:
                entry = session.get(Submission, session.get(Judging, judging).submission)
                queue.report(session, judging, passed(entry.score), utc_now())

    def _challenger(self):
        with self.store.reading() as session:
            return current_season(session).challenger
