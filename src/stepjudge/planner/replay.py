"""Playing the ranks' recorded work and messages against a link. Pure.

Work and transfers go on side by side, and share the cores and the link in equal parts. A transfer
starts when all its ranks have asked for it, and those before it on its channel are through.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from math import inf

from stepjudge.contract.errors import ErrorCode
from stepjudge.hparams.link import Link
from stepjudge.judge.journal.ledger import share_sent
from stepjudge.judge.journal.matching import LOCAL, MESSAGES, Matching, Meeting
from stepjudge.judge.journal.reading import Log
from stepjudge.judge.journal.wording import action_on_group
from stepjudge.planner.machine import Machine
from stepjudge.protocol.journal import Call, Op
from stepjudge.sandbox.network import burst_bytes

_NOT_SENT = (*LOCAL, Op.new_group, Op.store_wait)
_ORIGIN = 1
"""In a journal, a time of 0 has not come yet."""


@dataclass(eq=False)
class _Task:
    least: float
    """Seconds, if it had everything to itself."""
    needs: dict[Hashable, float]
    """Seconds of each shared thing."""
    channel: Hashable = None
    absent: int = 0
    """Ranks that have not asked for it yet."""
    left: float = 1
    begun: bool = False


@dataclass
class _Rank:
    log: Log
    marks: deque[tuple[int, int, str]]
    """In its own time: when, which call, and which of that call's times it is."""
    at: int
    held_by: _Task | None = None
    times: defaultdict[int, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))


def replay(logs: list[Log], machine: Machine, link: Link | None) -> list[Log]:
    """The journals as they would read after a real run. Without a link, messages cost nothing."""
    return _Replay(logs, machine, link).run()


def seconds_of(logs: list[Log]) -> float:
    return max(log.header.returned - log.header.entered for log in logs) / 1e9


class _Replay:
    def __init__(self, logs: list[Log], machine: Machine, link: Link | None) -> None:
        self._machine, self._link, self._matching = machine, link, Matching(logs)
        self._ranks = [_Rank(log, deque(sorted(_marks(log))), log.header.entered) for log in logs]
        self._transfers: dict[Hashable, _Task] = {}
        self._channels: defaultdict[Hashable, deque[_Task]] = defaultdict(deque)
        self._now = 0.0
        rate = link.bits_per_second / 8 if link else 0
        self._burst = burst_bytes(link) / rate if link and rate else 0
        self._owed: defaultdict[Hashable, float] = defaultdict(float)
        """Seconds that each port needs to fill its token bucket again."""

    def run(self) -> list[Log]:
        while True:
            for number, rank in enumerate(self._ranks):
                self._go_on(number, rank)
            held = [rank.held_by for rank in self._ranks if rank.held_by]
            tasks = [task for task in held if task.channel is None and task.left]
            tasks += [queue[0] for queue in self._channels.values() if queue]
            if not tasks:
                self._require_finished()
                return [_rewritten(rank) for rank in self._ranks]
            self._advance(tasks)

    def _go_on(self, number: int, rank: _Rank) -> None:
        while rank.marks and not (rank.held_by and rank.held_by.left):
            time, index, name = rank.marks[0]
            if time > rank.at:
                work, rank.at = (time - rank.at) / 1e9, time
                rank.held_by = _Task(work, {"cores": work / self._machine.cores})
                return
            call, rank.held_by = rank.log.calls.get(index), None
            if call and call.op not in _NOT_SENT and name in ("issued", "wait_end"):
                transfer = self._transfer(number, call)
                if name == "issued":
                    transfer.absent -= 1
                    if not transfer.absent:
                        self._channels[transfer.channel].append(transfer)
                elif transfer.left:
                    rank.held_by = transfer
                    return
            rank.times[index][name] = _ORIGIN + round(1e9 * self._now)
            rank.marks.popleft()

    def _advance(self, tasks: list[_Task]) -> None:
        """Up to the moment when one of them is done."""
        for task in (task for task in tasks if not task.begun):
            task.begun = True
            for port in task.needs.keys() - {"cores"}:
                free = min(task.needs[port], self._burst - self._owed[port])
                task.needs[port] -= free
                self._owed[port] += free
        users = Counter(thing for task in tasks for thing, need in task.needs.items() if need)
        lengths = [
            max([task.least, *(need * users[thing] for thing, need in task.needs.items())])
            for task in tasks
        ]
        step = min(task.left * length for task, length in zip(tasks, lengths, strict=True))
        self._now += step
        for port in self._owed.keys() - users.keys():
            self._owed[port] = max(0, self._owed[port] - step)
        for task, length in zip(tasks, lengths, strict=True):
            task.left = 0 if task.left * length <= step else task.left - step / length
            if not task.left and task.channel is not None:
                self._channels[task.channel].popleft()

    def _transfer(self, rank: int, call: Call) -> _Task:
        meeting = self._matching.meeting(rank, call)
        if (key := frozenset(meeting.items())) not in self._transfers:
            ends = tuple(sorted(meeting, key=lambda own: meeting[own].op))
            channel = (call.group, call.members, ends if call.op in MESSAGES else ())
            absent = len(meeting) + len(self._matching.absent(rank, call))
            hops = 1 if call.op in MESSAGES else len(meeting) - 1
            least = hops * self._machine.latency if self._link else 0
            needs = self._needs(meeting)
            self._transfers[key] = _Task(least + needs.get("cores", 0), needs, channel, absent)
        return self._transfers[key]

    def _needs(self, meeting: Meeting) -> dict[Hashable, float]:
        if self._link is None:
            return {}
        machine, rate = self._machine, self._machine.rate_of(self._link)
        # Gloo has no reduce-scatter of its own, and makes an all-reduce of it.
        sent = {
            rank: call.size
            * share_sent(rank, call)
            * (2 if call.op == Op.reduce_scatter and not machine.card else 1)
            for rank, call in meeting.items()
        }
        total = sum(sent.values())
        needs: dict[Hashable, float] = {"cores": total / machine.copy_rate / machine.cores}
        if self._link.kind == "shaped":
            needs["link"] = total / rate
        elif rate < inf:
            for rank, own in sent.items():
                needs["from", rank] = own / rate
                needs["to", rank] = (total - own) / max(1, len(sent) - 1) / rate
        return {thing: need for thing, need in needs.items() if need}

    def _require_finished(self) -> None:
        for number, rank in enumerate(self._ranks):
            if rank.marks:
                call = rank.log.calls[rank.marks[0][1]]
                raise ErrorCode.deadlock(
                    f"Rank {number} would wait for good at line {call.line}, in "
                    f"{action_on_group(call)}. `stepjudge run` on a small benchmark says why."
                )


def _marks(log: Log) -> Iterator[tuple[int, int, str]]:
    backward_passes = [call for call in log.calls.values() if call.op == Op.backward]
    for index, call in log.calls.items():
        issued = max(call.issued, log.header.entered)
        yield issued, index, "issued"
        yield max(call.launched, issued), index, "launched"
        # DDP waits in C++, when the backward pass ends.
        around = (own.launched for own in backward_passes if own.issued < issued < own.launched)
        if call.op not in _NOT_SENT and (start := call.wait_start or next(around, 0)):
            yield max(start, issued), index, "wait_start"
            yield max(start, issued) + 1, index, "wait_end"
    yield log.header.returned + 1, -1, "returned"


def _rewritten(rank: _Rank) -> Log:
    header = rank.log.header._replace(entered=_ORIGIN, returned=rank.times[-1]["returned"])
    unwaited = {"wait_start": 0, "wait_end": 0}
    calls = {
        index: call._replace(**unwaited | rank.times[index])  # type: ignore[arg-type]
        for index, call in rank.log.calls.items()
    }
    return Log(header, calls)
