"""Journals whose time can be worked out on paper."""

from dataclasses import replace

import pytest

from stepjudge.contract.errors import Failure
from stepjudge.hparams.link import Link
from stepjudge.judge.journal.reading import Log
from stepjudge.planner.machine import CARDS, Machine
from stepjudge.planner.replay import replay, seconds_of
from stepjudge.protocol.journal import NOBODY, Call, Header, Op

SECOND, MB = 10**9, 10**6
BURST = 2**18 / MB  # The seconds that an idle link spares a transfer.
MACHINE = Machine("A100", 312, 80 << 30, 1e10, latency=0, card=CARDS["A100"])
ISOLATED, SHAPED = Link.parse("isolated:8mbit"), Link.parse("shaped:8mbit")  # 1 MB/s


def call(op, issued, waited=None, peer=NOBODY, launched=None):
    times = {"issued": 1 + issued * SECOND, "launched": 2 + (launched or issued) * SECOND}
    times["wait_start"] = 0 if waited is None else 3 + waited * SECOND
    blank = Call._make([0] * len(Call._fields))
    return blank._replace(op=op, members=0b11, number=1, peer=peer, size=MB, line=7, **times)


def log(seconds, *calls):
    blank = Header._make([0] * len(Header._fields))
    return Log(blank._replace(entered=1, returned=5 + seconds * SECOND), dict(enumerate(calls)))


def took(logs, link=ISOLATED, machine=MACHINE):
    return pytest.approx(seconds_of(replay(logs, machine, link)))


def test_a_collective_waits_for_its_last_rank_and_then_for_the_link():
    logs = [log(4, call(Op.all_reduce, 1, 1)), log(4, call(Op.all_reduce, 2, 2))]
    assert took(logs, None) == 2 + 3
    assert took(logs) == 2 + 1 + 3 - BURST
    assert took(logs, SHAPED) == 2 + 2 + 3 - BURST


def test_work_before_the_wait_hides_a_transfer():
    assert took([log(4, call(Op.all_reduce, 1, 3))] * 2) == 4


def test_a_transfer_that_nobody_waits_for_ends_with_its_backward_pass():
    backward = call(Op.backward, 0, launched=2)
    assert took([log(3, backward, call(Op.all_reduce, 1))] * 2, SHAPED) == 1 + 2 + 1 - BURST


def test_messages_in_opposite_directions_share_only_a_shaped_link():
    logs = [log(0, call(Op.send, 0, 0, peer), call(Op.recv, 0, 0, peer)) for peer in (1, 0)]
    assert took(logs) == 1 - BURST
    assert took(logs, SHAPED) == 2 - BURST


def test_ranks_share_too_few_cores():
    assert took([log(1), log(3)], machine=replace(MACHINE, cores=1)) == 4
    assert took([log(1), log(3)], machine=replace(MACHINE, cores=2)) == 3


def test_a_message_that_never_comes_is_a_deadlock():
    with pytest.raises(Failure, match="Rank 0 would wait for good at line 7"):
        took([log(1, call(Op.recv, 0, 0, peer=1)), log(1)])
