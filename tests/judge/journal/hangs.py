"""Files that hang, with the lines at which their ranks wait and the cause to be named."""

from typing import NamedTuple

from tests.support import submission


class Hang(NamedTuple):
    code: str
    cause: str
    waits: dict[int, str | None]
    """For some ranks, the comment on the line at which each waits, or None if it has returned."""
    threads: dict[int, str] | None = None
    """Likewise for a background thread of some ranks."""

    @property
    def text(self):
        return submission(f"x = torch.zeros(8)\n{self.code}", top=_IMPORTS)

    def line(self, comment):
        lines = self.text.splitlines()
        return next(n for n, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))


_IMPORTS = "import threading, time\nfrom concurrent.futures import ThreadPoolExecutor"

# Two micro-batches on four stages. Sends don't block, so only the count is wrong.
_ONE_F_ONE_B = """
sends = []
def forward():
    if rank > 0:
        dist.recv(x, rank - 1)  # activation
    if rank < 3:
        sends.append(dist.isend(x.clone(), rank + 1))
def backward():
    if rank < 3:
        dist.recv(x, rank + 1)  # gradient
    if rank > 0:
        sends.append(dist.isend(x.clone(), rank - 1))
micro_batches = {count}
warm_up = {warm_up}
for _ in range(warm_up):
    forward()
for _ in range(micro_batches - warm_up):
    forward()
    backward()
for _ in range(warm_up):
    backward()
dist.barrier()  # step
"""

HANGS = {
    "a cycle of receives": Hang(
        "if timed:\n    dist.recv(x, (rank + 1) % 4)  # ring\n    dist.send(x, (rank - 1) % 4)",
        "a cycle of receives: rank 0 waits for rank 1 waits for rank 2 waits for rank 3 waits for",
        dict.fromkeys(range(4), "ring"),
    ),
    "groups in different orders": Hang(
        "order = [(0, 1), (0, 2)] if rank == 0 else [(0, 2), (0, 1)]\n"
        "groups = {ranks: dist.new_group(ranks) for ranks in order}\n"
        "if rank < 2:\n    dist.all_reduce(x, group=groups[0, 1])  # use\n"
        "dist.barrier()  # after",
        r"group number 1 is new_group\(\[0, 1\]\) on rank 0 .* but new_group\(\[0, 2\]\)",
        {0: "use", 1: "use", 2: "after"},
    ),
    "a group that only its members make": Hang(
        "if rank < 2:\n    dist.new_group([0, 1])\ndist.new_group([0, 2])  # group\n"
        "dist.barrier()  # after",
        r"group number 1 is new_group\(\[0, 1\]\) on ranks 0, 1 .* even as a non-member",
        {0: "group"},
    ),
    "a group that one member leaves out": Hang(
        "if rank == 0:\n    dist.new_group([0, 1])  # group\ndist.barrier()  # after",
        r"only rank 0 called new_group\(\[0, 1\]\) at train.py:\d+, not ranks 1, 2, 3",
        {0: "group", 1: "after"},
    ),
    "broadcasts from different sources": Hang(
        "dist.broadcast(x, src=(rank + 1) % 4)  # cast",
        "different roots on the world group: broadcast from rank 1 on rank 0",
        {0: "cast"},
    ),
    "different collectives": Hang(
        "if rank == 2:\n    dist.all_gather([x.clone() for _ in range(4)], x)  # gather\n"
        "else:\n    dist.all_reduce(x)  # reduce",
        "different collectives on the world group: all_reduce on ranks 0, 1, 3 .* all_gather on",
        {0: "reduce", 2: "gather"},
    ),
    "a long 1F1B warm-up": Hang(
        _ONE_F_ONE_B.format(count=2, warm_up="3 - rank"),
        "1F1B warm-up of ranks 0, 1, 2, 3 is longer than .* micro-batches, which seems to be 2",
        {0: "gradient", 3: "step"},
    ),
    "a 1F1B warm-up that starves": Hang(
        _ONE_F_ONE_B.format(count=1, warm_up="3 - rank if rank else 1"),
        "1F1B warm-up of ranks 0, 1, 2, 3 is longer than .* micro-batches, which seems to be 1",
        {0: "gradient", 1: "activation"},
    ),
    "a rank that has returned": Hang(
        "if rank > 0:\n    dist.barrier()  # barrier",
        "rank 0 returned from inner_steps without joining the barrier",
        {0: None, 1: "barrier"},
    ),
    "a rank that skips DDP's backward pass": Hang(
        "ddp = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))\n"
        "if rank:\n    ddp(x).backward()  # backward",
        "rank 0 returned from inner_steps without joining the all_reduce",
        {0: None, 3: "backward"},
    ),
    "a rank that never builds DDP": Hang(
        "if rank:\n    torch.nn.parallel.DistributedDataParallel(model)  # ddp",
        "rank 0 returned from inner_steps without joining the all_gather",
        {0: None, 3: "ddp"},
    ),
    "tags that differ": Hang(
        "if rank == 0:\n    dist.send(x, 1, tag=5)  # send\n"
        "if rank == 1:\n    dist.irecv(x, 0).wait()  # recv",
        "differ in their group or tag: send to rank 1 with tag 5",
        {0: "send", 1: "recv", 2: None},
    ),
    "an isend whose handle is thrown away": Hang(
        "if rank == 0:\n    dist.isend(x, 1)\ndist.barrier()\n"
        "if rank == 1:\n    dist.recv(x, 0)  # recv\ndist.barrier()  # after",
        r"rank 0 threw away the handle of its send to rank 1 at train.py:\d+",
        {1: "recv", 2: "after"},
    ),
    "a monitored barrier that one rank leaves out": Hang(
        "if rank != 1:\n    dist.monitored_barrier()  # barrier\ndist.all_reduce(x)  # reduce",
        "different collectives .* monitored_barrier on ranks 0, 2, 3 .* all_reduce on rank 1",
        {0: "barrier", 1: "reduce", 3: "barrier"},
    ),
    "a cycle of receives in threads": Hang(
        "def receive():\n    dist.recv(x, (rank + 1) % 4)  # recv\n"
        "ThreadPoolExecutor(1).submit(receive).result()  # result\ndist.send(x, (rank - 1) % 4)",
        "a cycle of receives: rank 0 waits for rank 1 waits for rank 2",
        dict.fromkeys(range(4), "result"),
        dict.fromkeys(range(4), "recv"),
    ),
}

RARER_HANGS = {
    "an irecv whose handle is thrown away": Hang(
        "if rank == 1:\n    dist.irecv(x, 0)\ndist.barrier()\n"
        "if rank == 0:\n    dist.send(x, 1)\ndist.barrier()\n"
        "if rank == 0:\n    dist.send(x, 1)\nif rank == 1:\n    dist.recv(x, 0)\ndist.barrier()",
        r"rank 1 threw away the handle of its recv from rank 0 at train.py:\d+",
        {},
    ),
    "a second wait for one message": Hang(
        "if rank < 2:\n    work = (dist.irecv if rank else dist.isend)(x, 1 - rank)\n"
        "    work.wait()\n    work.wait()  # again",
        "rank 0 waits a second time for the send to rank 1",
        {0: "again", 1: "again", 2: None},
    ),
    "a key that no rank sets": Hang(
        "if rank == 0:\n    dist.distributed_c10d._get_default_store().get('key')  # get\n"
        "dist.barrier()  # after",
        r"rank 0 waits at train.py:\d+ for a key that no rank has put in the store",
        {0: "get", 1: "after"},
    ),
    "a future that one rank leaves out": Hang(
        "if rank:\n    dist.all_reduce(x, async_op=True).get_future().wait()  # future",
        "rank 0 returned from inner_steps without joining the all_reduce",
        {0: None, 1: "future"},
    ),
    "a hang beside a heartbeat": Hang(
        "def beat():\n    while True:\n        time.sleep(2)\n"
        "threading.Thread(target=beat, daemon=True).start()\n"
        "if rank:\n    dist.barrier()  # barrier",
        "rank 0 returned from inner_steps without joining the barrier",
        {0: None, 1: "barrier"},
    ),
    "a hang after a compile": Hang(
        "if rank == 0:\n    torch.compile(lambda x: x.sin() + 1)(x)\n    dist.recv(x, 1)  # recv",
        "rank 1 returned from inner_steps without joining the recv",
        {0: "recv", 1: None},
    ),
}
