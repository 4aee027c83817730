"""Why ranks failed to meet. Each function knows one mistake, and says nothing about others."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile

from stepjudge.judge.journal.blocked import Blocked
from stepjudge.judge.journal.matching import MESSAGES, Matching, Meeting, agree, waited_twice
from stepjudge.judge.journal.wording import action, name_ranks, on_group, payload, place
from stepjudge.protocol.journal import HASHED, NOBODY, Call, Op


@dataclass(frozen=True)
class Scene:
    matching: Matching
    file: str
    blocked: dict[int, list[Blocked]]
    """What each rank's threads wait in. In a deadlock the other ranks have returned."""

    def waits(self) -> Iterator[tuple[int, Call]]:
        for rank, threads in self.blocked.items():
            yield from ((rank, blocked.call) for blocked in threads)

    def contrast(self, calls: Meeting, describe: Callable[[Call], str]) -> str:
        """`X on ranks 0, 1 (train.py:5), but Y on rank 2 (train.py:7)`."""
        sides = defaultdict(list)
        for rank, call in sorted(calls.items()):
            sides[describe(call)].append(rank)
        first, *others = (
            f"{what} on {name_ranks(ranks)} ({place(self.file, calls[ranks[0]].line)})"
            for what, ranks in sides.items()
        )
        return f"{first}, but {' and '.join(others)}"


def likely_cause(scene: Scene) -> str:
    specific = (_groups, _collectives, _handles, _warm_up, _addresses, _store)
    suspects = (*specific, _returned, _cycle, unequal_message)
    causes = filter(None, (suspect(scene) for suspect in suspects))
    return next(causes, "the ranks don't make the same calls in the same order.")


def mismatch(scene: Scene) -> str | None:
    """What may have made a run fail in some other way. Gloo aborts, or delivers garbage."""
    return unequal_message(scene) or _collectives(scene) or _groups(scene)


def unequal_message(scene: Scene) -> str | None:
    for rank, send in scene.matching.exchanges():
        if send.op == Op.send and (recv := scene.matching.meeting(rank, send).get(send.peer)):
            if (send.elements, send.dtype) == (recv.elements, recv.dtype):
                continue
            return (
                f"rank {rank} sends {payload(send)} at {place(scene.file, send.line)}, but rank "
                f"{send.peer} receives it into {payload(recv)} at {place(scene.file, recv.line)}. "
                "A receive buffer needs the size and dtype of what is sent."
            )
    return None


def _groups(scene: Scene) -> str | None:
    """Torch names a group by counting the calls, so one call out of turn shifts all later ones."""
    lost = [call for calls in scene.matching.unmatched for call in calls if call.group]
    made: dict[int, Meeting] = defaultdict(dict)
    for rank, call in scene.matching.exchanges():
        if call.op == Op.new_group and call.group < HASHED:
            made[call.group][rank] = call
    rule = "Every rank must call new_group for every group, in one order, even as a non-member."
    for number, calls in sorted(made.items()) if lost else []:
        if len({call.members for call in calls.values()}) > 1:
            return f"group number {number} is {scene.contrast(calls, action)}. {rule}"
        others = set(range(len(scene.matching.logs))) - set(calls)
        if others and any(call.op == Op.new_group for _, call in scene.waits()):
            call = calls[min(calls)]
            return (
                f"only {name_ranks(calls)} called {action(call)} at "
                f"{place(scene.file, call.line)}, not {name_ranks(others)}. {rule}"
            )
    return None


def _collectives(scene: Scene) -> str | None:
    lost = [(r, call) for r, calls in enumerate(scene.matching.unmatched) for call in calls]
    for rank, call in sorted(lost, key=lambda pair: pair[1].issued):
        if agree(meeting := scene.matching.meeting(rank, call)):
            continue
        name, where = Op(call.op).name, on_group(call)
        if len({other.op for other in meeting.values()}) > 1:
            return (
                f"the ranks are in different collectives {where}: "
                f"{scene.contrast(meeting, action)}. All must make the same calls in one order."
            )
        if len({other.peer for other in meeting.values()}) > 1:
            return (
                f"the ranks name different roots {where}: {scene.contrast(meeting, action)}. "
                f"Every member must give {name} the same global rank."
            )
        return f"the {name} {where} has {scene.contrast(meeting, payload)}. The sizes must agree."
    return None


def _handles(scene: Scene) -> str | None:
    for rank, call in scene.waits():
        if waited_twice(call):
            return (
                f"rank {rank} waits a second time for the {action(call)} that it began at "
                f"{place(scene.file, call.line)}. On gloo that never ends. Call wait() only once."
            )
        dropped = scene.matching.dropped_in_the_way(rank, call)
        if dropped and scene.matching.matched(rank, call):
            owner, message = dropped
            return (
                f"rank {owner} threw away the handle of its {action(message)} at "
                f"{place(scene.file, message.line)}, and gloo gives up such a message. "
                f"Keep what i{Op(message.op).name} returns, and call its wait()."
            )
    return None


def _store(scene: Scene) -> str | None:
    for rank, call in scene.waits():
        if call.op == Op.store_wait:
            return (
                f"rank {rank} waits at {place(scene.file, call.line)} for a key that no rank has "
                "put in the store. Set it before any call that waits for this rank."
            )
    return None


def _warm_up(scene: Scene) -> str | None:
    """In 1F1B, stage s of S sends min(S − s, micro-batches) forwards before its first gradient."""
    messages = [[c for c in log.latest if c.op in MESSAGES] for log in scene.matching.logs]
    for chain in _chains(messages):
        depths = [_depth(messages[rank], following) for rank, following in pairwise(chain)]
        # Stages that are held to the number of micro-batches, behind a first one that is not.
        counts = [a for a, b in pairwise([*depths, 1]) if 0 < a == b < depths[0]]
        for stage, (rank, following) in enumerate(pairwise(chain)):
            # Or a stage has sent all that there is, and the next one wants more before it answers.
            answered = any((c.op, c.peer) == (Op.send, rank) for c in messages[following])
            mutual = _receives(scene, rank, following) and _receives(scene, following, rank)
            if mutual and not answered and 0 < depths[stage] < len(chain) - stage:
                counts.append(depths[stage])
        if counts:
            return (
                f"the 1F1B warm-up of {name_ranks(chain)} is longer than the number of "
                f"micro-batches, which seems to be {counts[0]}. "
                "Warm up for min(stages - stage - 1, micro_batches) passes."
            )
    return None


def _chains(messages: list[list[Call]]) -> list[list[int]]:
    """Pipelines: a first stage starts with a send, and each later one with that receive."""
    after = {own[0].peer: rank for rank, own in enumerate(messages) if own and own[0].op == Op.recv}
    chains = [[rank] for rank, own in enumerate(messages) if own and own[0].op == Op.send]
    for chain in chains:
        while chain[-1] in after:
            chain.append(after.pop(chain[-1]))
    return [chain for chain in chains if len(chain) > 1]


def _depth(calls: list[Call], following: int) -> int:
    return sum(1 for _ in takewhile(_is_send, (c for c in calls if c.peer == following)))


def _is_send(call: Call) -> bool:
    return call.op == Op.send


def _receives(scene: Scene, rank: int, peer: int) -> bool:
    return any((r, call.op, call.peer) == (rank, Op.recv, peer) for r, call in scene.waits())


def _addresses(scene: Scene) -> str | None:
    for rank, call in scene.waits():
        addressed = call.op in MESSAGES and call.peer != NOBODY
        for other in scene.matching.unmatched[call.peer] if addressed else []:
            if other.op in MESSAGES and other.op != call.op and other.peer in (rank, NOBODY):
                both = {rank: call, call.peer: other}
                ends = scene.contrast(both, lambda c: f"{action(c)} {on_group(c)}")
                return f"two ends of a message differ in their group or tag: {ends}."
    return None


def _returned(scene: Scene) -> str | None:
    for rank, call in scene.waits():
        if gone := set(scene.matching.absent(rank, call)) - set(scene.blocked):
            return (
                f"{name_ranks(gone)} returned from inner_steps without joining the "
                f"{action(call)} that rank {rank} began at {place(scene.file, call.line)}."
            )
    return None


def _cycle(scene: Scene) -> str | None:
    blocked = {rank: threads[0] for rank, threads in scene.blocked.items()}
    for start in blocked:
        path = [start]
        while path.count(path[-1]) == 1 and (last := blocked.get(path[-1])) and last.absent:
            path.append(last.absent[0])
        if path.count(path[-1]) == 1:
            continue
        cycle = path[path.index(path[-1]) :]
        ring = " waits for ".join(f"rank {rank}" for rank in cycle)
        ops = {blocked[rank].call.op for rank in cycle}
        if ops in ({Op.recv}, {Op.send}):
            kind = "receives" if Op.recv in ops else "sends"
            advice = "Let one side go first, or post both ends with batch_isend_irecv."
            return f"a cycle of {kind}: {ring}. {advice}"
        return f"the ranks make their calls in different orders: {ring}."
    return None
