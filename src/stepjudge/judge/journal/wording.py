"""Ranks, groups and calls, in words."""

import re
from collections.abc import Iterable

from stepjudge.judge.journal.matching import MESSAGES, ranks_in
from stepjudge.protocol.journal import NOBODY, WORLD, Call, Op

_TOWARDS = (Op.send, Op.reduce, Op.gather)


def name_ranks(ranks: Iterable[int]) -> str:
    numbers = sorted(set(ranks))
    return f"rank{'s' * (len(numbers) != 1)} {', '.join(map(str, numbers))}"


def group_name(call: Call) -> str:
    return "world" if call.group == WORLD else str(ranks_in(call.members))


def on_group(call: Call) -> str:
    return "on the world group" if call.group == WORLD else f"on the group {group_name(call)}"


def action(call: Call) -> str:
    op = Op(call.op)
    if op is Op.new_group:
        return f"new_group({ranks_in(call.members)})"
    if op is Op.store_wait:
        return "a wait for a store's key"
    if call.peer == NOBODY:
        return "recv from any rank" if op is Op.recv else op.name
    tag = f" with tag {call.tag}" if op in MESSAGES and call.tag else ""
    return f"{op.name} {'to' if op in _TOWARDS else 'from'} rank {call.peer}{tag}"


def action_on_group(call: Call) -> str:
    groupless = call.op in (Op.new_group, Op.store_wait)
    return action(call) if groupless else f"{action(call)} {on_group(call)}"


def payload(call: Call) -> str:
    dtype = re.sub(rb"\W", b"?", call.dtype.partition(b"\0")[0]).decode()
    return f"{call.elements:,} × {dtype} ({call.size:,} bytes)"


def place(file: str, line: int) -> str:
    return f"{file}:{line}" if line > 0 else file
