import re

import pytest

from tests.judge.journal.hangs import HANGS, RARER_HANGS
from tests.support import STARTERS, hparams, judge, submission

slow = pytest.mark.slow
FIRST = next(iter(HANGS))


@pytest.mark.parametrize(
    "name",
    [n if n == FIRST else pytest.param(n, marks=slow) for n in HANGS]
    + [pytest.param(n, marks=pytest.mark.exhaustive) for n in RARER_HANGS],
)
def test_a_deadlock_is_located_and_explained(name):
    hang = (HANGS | RARER_HANGS)[name]
    verdict = judge(hang.text, hparams(eval_timeout=60 if name in HANGS else 240))
    assert (verdict.error_code, verdict.fault) == ("deadlock", "submission"), verdict.error
    for rank, comment in hang.waits.items():
        how = "for a thread" if rank in (hang.threads or {}) else "in "
        state = f"waits at train.py:{hang.line(comment)} {how}" if comment else "has returned "
        assert f"\nrank {rank} {state}" in verdict.error
    for rank, comment in (hang.threads or {}).items():
        assert f"a thread of rank {rank} waits at train.py:{hang.line(comment)} in" in verdict.error
    assert re.search(f"\nLikely cause: .*{hang.cause}", verdict.error), verdict.error


@pytest.mark.exhaustive
def test_a_rank_that_is_busy_for_a_minute_is_left_alone():
    """It computes, then a thread of its does, then it waits as it would for a compiler."""
    busy = """
    import threading, time
    def compute(seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            torch.rand(300, 300).inverse()
    def compute_and_send():
        compute(10)
        dist.send(x.clone(), 1)
    x = torch.zeros(8)
    if rank == 0 and timed:
        answer = dist.irecv(x, 1)
        compute(40)
        threading.Event().wait(10)
        threading.Thread(target=compute_and_send).start()
        answer.wait()
    if rank == 1 and timed:
        dist.recv(x, 0)
        dist.send(x, 0)
    dist.barrier()
    """
    verdict = judge(submission(busy))
    assert verdict.success, verdict.error
    assert verdict.wall_time_seconds > 60


RELAY = """
import threading, time
from concurrent.futures import ThreadPoolExecutor

def slow_backend(graph, inputs):
    time.sleep(10)
    return graph

def relay(rank, backend):
    x, answer = torch.ones(8), torch.zeros(8)
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(dist.recv, answer, (rank - 1) % 4)
        if rank:
            received.result()
        else:
            x = torch.compile(lambda x: x.sin() + 1, backend=backend)(x)
        dist.send(x, (rank + 1) % 4)
"""


@pytest.mark.parametrize(
    "backend",
    [
        pytest.param("slow_backend", marks=slow),
        pytest.param("'inductor'", marks=pytest.mark.exhaustive),
    ],
)
def test_a_rank_that_compiles_while_its_thread_receives_is_left_alone(backend):
    phases = []
    text = submission(f"if not timed:\n    relay(rank, {backend})", top=RELAY)
    verdict = judge(text, on_phase=phases.append)
    assert verdict.success, verdict.error
    assert phases[phases.index("warm-up") :][:3] == ["warm-up", "compiling", "weights"]


@slow
def test_a_thread_that_sleeps_before_it_sends_is_left_alone_even_if_its_rank_has_returned():
    late = """
    def send_late():
        time.sleep(10)
        dist.send(torch.ones(8), 1)
    if rank == 0 and not timed:
        threading.Thread(target=send_late, daemon=True).start()
    if rank == 1 and not timed:
        dist.recv(torch.zeros(8), 0)
    """
    verdict = judge(submission(after=late, top="import threading, time"))
    assert verdict.success, verdict.error


@slow
def test_fsdp_on_a_slow_link_is_left_alone():
    verdict = judge(STARTERS / "train_fsdp.py", hparams(link="shaped:20mbit"))
    assert verdict.success, verdict.error
    assert verdict.wall_time_seconds > 10


@slow
def test_one_long_transfer_is_left_alone():
    transfer = "if timed:\n    dist.broadcast(torch.zeros(2_500_000), 0)"
    verdict = judge(submission(transfer), hparams(link="shaped:20mbit"))
    assert verdict.success, verdict.error
    assert verdict.wall_time_seconds > 10


MESSAGE = """
if rank == 0:
    dist.send(torch.full(({sent},), 3, dtype=torch.{dtype}), 1)
if rank == 1:
    dist.recv(got := torch.zeros(10), 0)
    assert got[0] == 3
"""


@pytest.mark.parametrize(
    ("sent", "dtype", "code"),
    [
        (100, "float32", "warmup_failed"),  # Gloo aborts the receiver.
        pytest.param(10, "int32", "warmup_failed", marks=slow),  # Gloo delivers garbage.
        pytest.param(5, "float32", None, marks=slow),  # Gloo fills half of the buffer.
    ],
)
def test_a_message_that_does_not_fit_its_buffer_is_explained(sent, dtype, code):
    text = submission(MESSAGE.format(sent=sent, dtype=dtype))
    line = next(n for n, line in enumerate(text.splitlines(), 1) if "dist.send" in line)
    verdict = judge(text)
    assert verdict.error_code == code
    assert (
        f"rank 0 sends {sent} × {dtype} ({4 * sent} bytes) at train.py:{line}, but rank 1 receives "
        f"it into 10 × float32 (40 bytes) at train.py:{line + 2}"
    ) in (verdict.error or verdict.diagnostics.notices[-1])


@slow
def test_a_cpu_tensor_in_a_group_for_gpus_is_explained():
    """Like NCCL, this group has a backend for CUDA tensors alone."""
    code = 'dist.all_reduce(torch.zeros(1), group=dist.new_group(backend="cuda:gloo"))'
    assert "NCCL can't send a CPU tensor" in judge(submission(code)).error


@slow
def test_a_timeout_says_where_each_rank_was():
    text = submission("if rank == 2:\n    time.sleep(99)\ndist.barrier()", top="import time")
    line = next(n for n, line in enumerate(text.splitlines(), 1) if "sleep" in line)
    verdict = judge(text, hparams(eval_timeout=4))
    assert verdict.error_code == "timeout"
    assert f"rank 2 was last seen at train.py:{line}\n" in verdict.error
    assert f"rank 0 was waiting at train.py:{line + 1}\n" in verdict.error
