"""A submission can write anything to its journal."""

import os
from contextlib import suppress
from types import SimpleNamespace

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stepjudge.cli.render.report import print_verdict
from stepjudge.cli.render.timeline import trace_events
from stepjudge.contract.errors import SubmissionError
from stepjudge.contract.job import Job
from stepjudge.contract.source import Source
from stepjudge.contract.verdict import Check, Diagnostics, Verdict
from stepjudge.judge.journal.deadlock import (
    SILENT_SECONDS,
    SUSPECT_SECONDS,
    UNPROVEN_SECONDS,
    UNSURE_SECONDS,
    Watch,
)
from stepjudge.judge.journal.report import journalled
from stepjudge.protocol.journal import CALL, HEADER, THREAD, THREADS_OFFSET, Call, Header, Op
from stepjudge.ranks.journal.writing import Journal
from tests.support import hparams, judge, submission

JOB = Job(Source("train.py", ""), hparams(), "42", mode="profile")
NUMBER = st.integers(-1, 4) | st.sampled_from([-(2**63), 2**63 - 1, 10**9])
SMALL = st.integers(0, 1)
CALLS = st.builds(
    Call,
    **dict.fromkeys(Call._fields, NUMBER)
    | {"op": st.sampled_from([*Op, Op.send, Op.recv, 0]), "dtype": st.binary(max_size=16)}
    | {"members": st.sampled_from([0, 3, 15, 2**64 - 1]), "peer": st.integers(-1, 4)}
    | {"group": SMALL, "number": SMALL, "tag": SMALL, "stream": SMALL, "wait_stream": SMALL},
)
HEADERS = st.builds(Header, **dict.fromkeys(Header._fields, NUMBER) | {"calls": st.integers(-1, 6)})
RANKS = st.lists(st.tuples(HEADERS, st.lists(CALLS, max_size=6)), min_size=4, max_size=4)


def write(journals, ranks, still):
    for descriptor, (header, calls) in zip(journals.descriptors, ranks, strict=True):
        body = b"".join(CALL.pack(*call) for call in calls)
        os.pwrite(descriptor, HEADER.pack(*header._replace(still=still)) + body, 0)


def diagnose(journals, ranks, on_gpu=False, sent=(0, 0), seconds=SUSPECT_SECONDS + SILENT_SECONDS):
    watch = Watch(journals, "train.py", iter(sent).__next__, on_gpu)
    for still in (SUSPECT_SECONDS, seconds):
        write(journals, ranks, still)
        diagnosis = watch([0, 1, 2, 3])
    return diagnosis


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(RANKS, st.lists(st.tuples(NUMBER, NUMBER), max_size=3), st.booleans())
def test_no_journal_can_crash_the_judge_or_reach_a_terminal(ranks, threads, on_gpu):
    notes = Diagnostics(phases={"steps": 1})
    failure = SubmissionError("timeout", "")
    with suppress(SubmissionError), journalled(JOB, notes) as journals:
        for descriptor in journals.descriptors:
            os.pwrite(descriptor, b"".join(THREAD.pack(*own) for own in threads), THREADS_OFFSET)
        diagnosis = diagnose(journals, ranks, on_gpu, seconds=UNSURE_SECONDS)
        raise failure
    assert all(
        line.replace("\t", "").isprintable() for line in f"{diagnosis}{failure.message}".split("\n")
    )
    verdict = Verdict.model_validate_json(Verdict(diagnostics=notes).model_dump_json())
    print_verdict("train.py", verdict)
    if notes.profile:
        assert all(
            event.get("dur", 0) >= 0 for event in trace_events(notes.profile, "")["traceEvents"]
        )


def ring(waiting, wait_start, matched=False):
    """Each rank has posted a receive from the next one."""
    ranks = []
    for rank in range(4):
        times = (1, 2, 8, wait_start, 0)
        recv = Call(Op.recv, 0, 15, 1, (rank + 1) % 4, 0, 1, 4, 7, *times, 0, 0, b"int32")
        send = recv._replace(op=Op.send, peer=(rank - 1) % 4)
        ranks.append((Header(1 + matched, 0, 1, 0, waiting, 0, 9, 0, 0), [recv, send]))
    return ranks


def test_on_gpus_a_rank_is_stuck_only_in_a_call_that_its_stream_waits_for():
    with journalled(JOB, Diagnostics()) as journals:
        assert "a cycle of receives" in diagnose(journals, ring(0, 3), on_gpu=True)
        assert diagnose(journals, ring(0, 0), on_gpu=True) is None


def test_on_gpus_a_send_that_is_queued_behind_a_stuck_receive_does_not_count():
    def sending_at(time):
        ranks = ring(0, 5, matched=True)
        return [
            (header, [recv, send._replace(issued=time, wait_start=9)])
            for header, (recv, send) in ranks
        ]

    with journalled(JOB, Diagnostics()) as journals:
        assert "a cycle of receives" in diagnose(journals, sending_at(6), on_gpu=True)
        assert diagnose(journals, sending_at(4), on_gpu=True) is None


SIDE = 0x7F00


def test_on_gpus_a_wait_holds_up_only_its_own_stream():
    """Each rank waits for its receive on a side stream, and then sends."""

    def sending_from(stream):
        return [
            (header, [recv._replace(wait_stream=SIDE), send._replace(issued=6, stream=stream)])
            for header, (recv, send) in ring(0, 5, matched=True)
            for send in [send._replace(wait_start=9, wait_stream=stream)]
        ]

    with journalled(JOB, Diagnostics()) as journals:
        patient = {"on_gpu": True, "seconds": UNSURE_SECONDS}
        assert diagnose(journals, sending_from(0), **patient) is None
        assert "a cycle of receives" in diagnose(journals, sending_from(SIDE), **patient)


def test_on_gpus_a_side_stream_or_a_link_that_is_not_counted_gets_more_time():
    ahead = [(h, [recv._replace(wait_stream=SIDE), send]) for h, (recv, send) in ring(0, 3)]
    with journalled(JOB, Diagnostics()) as journals:
        for ranks, sent in (ahead, (0, 0)), (ring(0, 3), (None, None)):
            assert diagnose(journals, ranks, True, sent, UNSURE_SECONDS - 1) is None
            assert "a cycle of receives" in diagnose(journals, ranks, True, sent, UNSURE_SECONDS)
        assert "a cycle of receives" in diagnose(journals, ring(1, 3), sent=(None, None))


def test_on_gpus_a_receive_that_is_posted_early_does_not_hold_up_a_barrier():
    def in_barrier(wait_start):
        return [
            (header._replace(calls=2), [recv, recv._replace(op=Op.barrier, **barrier)])
            for header, (recv, _) in ring(2, wait_start)
        ]

    barrier = {"peer": -1, "issued": 6, "wait_start": 0}
    with journalled(JOB, Diagnostics()) as journals:
        assert diagnose(journals, in_barrier(0), on_gpu=True) is None
        assert "a cycle of receives" in diagnose(journals, in_barrier(3), on_gpu=True)


def test_on_gpus_the_journal_notes_the_stream_of_a_call_and_of_its_wait(monkeypatch):
    streams = iter([0, SIDE])
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=next(streams))
    )
    with journalled(JOB, Diagnostics()) as journals:
        journal = Journal(journals.descriptors[0], __file__, torch.device("cuda", 1), False)
        journal.begin_wait([journal.add(Op.recv, members=3, peer=1, dtype=b"int32")])
        (call,) = journals.read()[0].latest
    assert (call.stream, call.wait_stream, call.dtype.rstrip(b"\0")) == (0, SIDE, b"int32")


def test_a_failed_checks_message_gets_no_text_from_a_journal():
    notes = Diagnostics(checks=[Check(name="update", value=1, limit=0)])
    ranks = [(h, [recv, send._replace(dtype=b"forged")]) for h, (recv, send) in ring(0, 0, True)]
    failure = SubmissionError("weight_mismatch", "Wrong.")
    with suppress(SubmissionError), journalled(JOB, notes) as journals:
        write(journals, ranks, 0)
        raise failure
    assert failure.message == "Wrong." and "forged" in notes.notices[-1]


def test_calls_that_have_partners_or_a_link_that_is_busy_are_no_deadlock():
    with journalled(JOB, Diagnostics()) as journals:
        assert "rank 0 waits at train.py:8 in recv from rank 1" in diagnose(journals, ring(1, 3))
        assert diagnose(journals, ring(1, 3, matched=True)) is None
        assert diagnose(journals, ring(1, 3), sent=(0, 10**6)) is None


def test_a_call_that_has_its_partners_is_stuck_only_after_a_long_silence_that_is_counted():
    matched, long = ring(1, 3, matched=True), SUSPECT_SECONDS + UNPROVEN_SECONDS
    with journalled(JOB, Diagnostics()) as journals:
        assert "rank 0 waits at train.py:8 in recv" in diagnose(journals, matched, seconds=long)
        assert diagnose(journals, matched, seconds=long - 1) is None
        for sent in (0, 10**6), (None, None):
            assert diagnose(journals, matched, sent=sent, seconds=long) is None


def test_a_forged_journal_changes_neither_the_verdict_nor_the_time():
    forge = """
    journal = next(o for o in gc.get_objects() if type(o).__name__ == "Journal")
    for field in ("calls", "first", "entered"):
        journal[field] = 2**62
    time.sleep(timed)
    """
    verdict = judge(submission(after=forge, top="import gc, time"))
    assert verdict.success, verdict.error
    assert verdict.wall_time_seconds > 1
