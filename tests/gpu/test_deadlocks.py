"""The watch tells a deadlock from a wait, though a host runs ahead of its GPU."""

from stepjudge.judge.journal import deadlock
from tests.gpu.host import MARKS, judge_here, only_on_cuda
from tests.support import submission

pytestmark = MARKS

# Read as one stream, ranks 0 and 1 each wait for a message that the other sends only afterwards.
# Rank 2 is busy on its GPU, not its host, so that the journals show every rank in the all_reduce.
CROSSED = """
def cross(rank, device):
    cuda = device.type == "cuda"
    groups = [dist.new_group([0, 1]) for _ in range(2)]  # Rank r sends on groups[r].
    # Too large for NCCL to buffer.
    inbox, outbox = (torch.zeros(1 << 22, device=device) for _ in range(2))
    flag = torch.zeros(1, device=device)
    if rank < 2:
        # A pair's first message blocks both hosts until they have connected.
        for sender, group in enumerate(groups):
            (dist.send if rank == sender else dist.recv)(inbox, 1 - rank, group)
        side = torch.cuda.Stream() if cuda else None
        work = dist.irecv(inbox, 1 - rank, groups[1 - rank])
        if cuda:
            with torch.cuda.stream(side):
                work.wait()
        dist.send(outbox, 1 - rank, groups[rank])
        if cuda:
            torch.cuda.current_stream().wait_stream(side)
        else:
            work.wait()
    elif rank == 2 and cuda:
        torch.cuda._sleep(25 * 10**9)  # Cycles: 10 s at 2.5 GHz.
    dist.all_reduce(flag)
    flag.item()
"""


def test_a_receive_that_waits_on_a_side_stream_is_no_deadlock(monkeypatch):
    monkeypatch.setattr(deadlock, "UNSURE_SECONDS", 0)  # So that the journals alone decide.
    verdict = judge_here(submission(before="timed and cross(rank, device)", top=CROSSED), 4)
    assert verdict.success, verdict.error
    only_on_cuda("A side stream")
    assert verdict.wall_time_seconds > 9


def test_a_ring_of_receives_is_diagnosed():
    ring = "dist.recv(torch.zeros(8, device=device), (rank + 1) % 4)"
    assert "a cycle of receives" in judge_here(submission(ring), 4).error


def test_a_cpu_tensor_given_to_nccl_is_explained():
    only_on_cuda("NCCL")
    verdict = judge_here(submission("dist.all_reduce(torch.zeros(1))"), 4)
    assert "NCCL can't send a CPU tensor" in verdict.error
