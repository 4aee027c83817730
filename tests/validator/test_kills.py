"""SIGKILL at 20 seeded random moments: 7 in the intake, and 13 in judging and title matches."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import pytest

from stepjudge.contract.job import SEASON_SEEDS
from stepjudge.contract.source import Source
from stepjudge.store.models import Code, Judging, Reign, Submission
from tests.validator.scripted import code, sqlite_only
from tests.validator.service import benchmark_file, serving, sleeper

pytestmark = [pytest.mark.slow, sqlite_only]


def test_no_acknowledged_upload_is_lost_to_a_kill(competition, database_url, tmp_path):
    benchmark = benchmark_file(tmp_path, storage={"database_url": database_url})
    competition.miner("ada")
    token = {"Authorization": f"Bearer {competition.tokens['ada']}"}
    dice, marks, acknowledged, unanswered = random.Random(1), count(), {}, []

    def upload(url):
        with httpx.Client(base_url=url, headers=token, timeout=120) as client:
            while True:
                text = code(next(marks))
                try:
                    response = client.post("/api/submissions", content=text)
                except httpx.TransportError:
                    return text
                acknowledged[response.raise_for_status().json()["submission_id"]] = text

    for _ in range(7):
        with ThreadPoolExecutor(3) as pool, serving(benchmark, "--role", "api") as service:
            before = len(acknowledged)
            uploads = [pool.submit(upload, service.url) for _ in range(3)]
            service.wait_for(lambda before=before: len(acknowledged) > before)
            time.sleep(dice.uniform(0, 0.1))
            service.stop(signal.SIGKILL)
        unanswered += [each.result() for each in uploads]

    with serving(benchmark, "--role", "api") as service:
        for text in unanswered:  # Stored or not, sending it again gives its one id.
            reply = httpx.post(
                f"{service.url}/api/submissions", content=text, headers=token, timeout=120
            )
            assert reply.status_code in (201, 409)
            acknowledged[reply.json()["submission_id"]] = text
    texts = {row.sha256: row.text for row in competition.rows(Code)}
    assert {row.id: texts[row.code_hash] for row in competition.rows(Submission)} == acknowledged
    assert competition.overview().total_submissions == len(acknowledged) == next(marks)
    competition.play(*[10] * 2 * len(acknowledged))
    assert {row.status for row in competition.rows(Submission)} == {"finished"}


def test_a_backlog_is_judged_once_through_kills_and_shares_its_references(
    competition, database_url, fresh_home, tmp_path
):
    benchmark = benchmark_file(tmp_path, storage={"database_url": database_url})
    texts = [f"{sleeper(0.4 if number else 2.5)}MARK = {number}" for number in range(5)]
    backlog = [competition.submit("ada", text) for text in texts]
    dice = random.Random(2)

    def judgings(state=None):
        return [row for row in competition.rows(Judging) if state in (None, row.state)]

    def in_start_up(service):
        time.sleep(dice.uniform(0, 3))

    def in_a_run(service):
        before = len(judgings())
        service.wait_for(lambda: len(judgings()) > before)
        time.sleep(dice.uniform(0, 5))

    def between_runs(service):
        """As the verdict is about to be stored, or just after."""
        before = len(judgings("done"))
        ending = dice.choice([("checks", "reference"), ()])

        def due():
            rows = judgings()[started:]
            return len(judgings("done")) > before or any(row.phase in ending for row in rows)

        started = len(judgings())
        service.wait_for(due)

    def next_run(service):
        before = len(judgings())
        return service.wait_for(lambda: judgings()[before:])[-1]

    def in_a_pair(service):
        while not (run := next_run(service)).title_match or run.audit:
            pass
        time.sleep(dice.uniform(0, 3))

    def in_an_audit(service):
        while not next_run(service).audit:
            pass
        time.sleep(dice.uniform(0, 1))

    moments = [in_start_up] * 4 + [in_a_run] * 3 + [between_runs] * 3
    dice.shuffle(moments)
    for moment in (*moments, in_a_pair, in_a_pair, in_an_audit):
        with serving(benchmark, "--sandbox", "bubblewrap") as service:
            moment(service)
            assert service.stop(signal.SIGKILL) == -signal.SIGKILL, service.log.read_text()

    with serving(benchmark, "--sandbox", "bubblewrap") as service:

        def progress():
            time.sleep(0.5)
            waiting = any(row.status != "finished" for row in competition.rows(Submission))
            return len(judgings("done")), waiting or competition.overview().challenger_id

        assert service.url
        while (seen := progress())[1]:
            service.wait_for(lambda seen=seen: progress() != seen)
        assert service.stop(signal.SIGTERM) == 0

    views = [competition.view(identity) for identity in backlog]
    assert [view.code_hash for view in views] == [Source("", text).sha256 for text in texts]
    for view in views:
        scores = [run.verdict.mfu for run in view.runs if not run.title_rerun]
        assert (view.status, len(scores), view.final_score) == ("finished", 2, min(scores))
    assert {row.state for row in judgings()} == {"done", "given_up"}
    assert [reign.holder.id for reign in competition.rows(Reign)] == backlog[:2]
    assert {row.audit for row in judgings("given_up") if row.title_match} == {False, True}
    played = [(row.title_match, row.submission, row.run) for row in judgings("done")]
    assert len(set(played)) == len(played)
    verdicts = [run.verdict for identity in backlog for run in competition.own_runs(identity)]
    assert len({verdict.seed for verdict in verdicts}) == 2
    assert sum(not verdict.diagnostics.reference_cached for verdict in verdicts) <= 2
    # An audit also keeps the reference's weights and moments, as do the seeds of the limits.
    kept = {(row.draw, row.run): 1 + 2 * row.audit for row in judgings("done")}
    stored = sum(not path.suffix for path in fresh_home.glob("references/*"))
    assert stored == sum(kept.values()) + 3 * SEASON_SEEDS
    assert list((fresh_home / "runs").iterdir()) == []
