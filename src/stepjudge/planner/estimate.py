"""From a dry run to a prediction: memory, bytes, time, MFU, and what bounds it."""

from collections.abc import Callable, Iterator
from math import isfinite
from typing import Literal

from pydantic import BaseModel

from stepjudge.benchmark.flops import flops_per_token
from stepjudge.contract.profile import Profile
from stepjudge.hparams.link import Link
from stepjudge.judge.journal import ledger, timeline
from stepjudge.judge.journal.matching import Matching
from stepjudge.planner.dry_run import Recording, Recordings
from stepjudge.planner.replay import replay, seconds_of
from stepjudge.protocol.journal import Op, StandIn

Bound = Literal["compute", "bubble", "link"]


class RankEstimate(BaseModel):
    rank: int
    peak_bytes: int
    peak_line: int | None
    sent_bytes: int
    flops: int
    traffic_bytes: int
    """Read from the device's memory, and written to it."""


class Estimate(BaseModel):
    estimate: Literal[True] = True
    machine: str
    link: str
    link_bytes_per_second: float | None
    fits: bool
    usable_bytes: int
    mfu: float
    mfu_ceiling: float
    """If the ranks did nothing but this file's matrix products, in equal parts and at the peak."""
    min_mfu: float | None
    """The benchmark rejects a file that is slower."""
    seconds: float
    bound: Bound
    seconds_by_cause: dict[Bound, float]
    ranks: list[RankEstimate]
    unseen: list[str]
    timeline: Profile | None
    """Of the first steps."""


def estimate(recorded: Recordings, link: Link) -> Estimate:
    machine, count = recorded.machine, recorded.hparams.ranks
    ranks = [_rank(recorded, rank) for rank in range(count)]
    seconds, unlinked = predicted_seconds(recorded, link), predicted_seconds(recorded, None)
    work = recorded.whole(lambda call: sum(seconds_of([log]) for log in call.logs))
    compute = work / min(count, machine.cores) + _handover_seconds(recorded)
    causes: dict[Bound, float] = {
        "compute": compute,
        "bubble": max(0, unlinked - compute),
        "link": max(0, seconds - unlinked),
    }
    at_peak = sum(rank.flops for rank in ranks) / (count * machine.tflops * 1e12)
    profile = timeline.profile(Matching(replay(recorded.long.logs, machine, link)))
    for lane in profile.lanes if profile else ():
        lane.peak_memory = ranks[lane.rank].peak_bytes
    return Estimate(
        machine=machine.name,
        link=str(link),
        link_bytes_per_second=rate if isfinite(rate := machine.rate_of(link)) else None,
        fits=all(rank.peak_bytes <= machine.memory for rank in ranks),
        usable_bytes=machine.memory,
        mfu=mfu_in(recorded, seconds),
        mfu_ceiling=mfu_in(recorded, at_peak or seconds),
        min_mfu=recorded.hparams.mfu.min_mfu,
        seconds=seconds,
        bound=max(causes, key=causes.__getitem__),
        seconds_by_cause=causes,
        ranks=ranks,
        unseen=list(_unseen(recorded, link)),
        timeline=profile,
    )


def predicted_seconds(recorded: Recordings, link: Link | None) -> float:
    steps = recorded.whole(lambda call: seconds_of(replay(call.logs, recorded.machine, link)))
    return steps + _handover_seconds(recorded)


def mfu_in(recorded: Recordings, seconds: float) -> float:
    hparams = recorded.hparams
    work = hparams.replica_tokens * recorded.strategy.dp_size * flops_per_token(recorded.layout)
    return 100 * work / (recorded.machine.tflops * 1e12 * hparams.ranks * seconds)


def _handover_seconds(recorded: Recordings) -> float:
    return max(usage.result_bytes for usage in recorded.long.usages) / recorded.machine.copy_rate


def _rank(recorded: Recordings, rank: int) -> RankEstimate:
    def total(measure: Callable[[Recording], int]) -> int:
        return round(recorded.whole(measure))

    def sent(call: Recording) -> int:
        return sum(row.sent_bytes for row in ledger.ledger(call.logs, False) if row.rank == rank)

    usage = recorded.long.usages[rank]
    return RankEstimate(
        rank=rank,
        peak_bytes=usage.peak_bytes,
        peak_line=usage.peak_line or None,
        sent_bytes=total(sent),
        flops=total(lambda call: call.usages[rank].flops),
        traffic_bytes=total(lambda call: call.usages[rank].traffic),
    )


def _unseen(recorded: Recordings, link: Link) -> Iterator[str]:
    logs = recorded.long.logs

    def used(stand_in: StandIn) -> bool:
        return any(log.header.stand_ins & stand_in.bit for log in logs)

    if used(StandIn.compiler):
        yield "torch.compile is off. What it would fuse counts as separate kernels and tensors."
    if used(StandIn.cross_entropy):
        yield "flash_attn's cross entropy counts as plain torch's, which needs more memory."
    operations = {call.op for log in logs for call in log.calls.values()}
    if recorded.machine.card and (used(StandIn.runtime) or Op.reduce_scatter in operations):
        yield "Streams count as one, so nothing hides a transfer that FSDP starts on another."
    if recorded.layout.unused_parameters:
        yield "Every expert is taken to get the same number of tokens."
    if recorded.machine.card:
        too = "" if link.bits_per_second else ", and so is the link's"
        yield f"The card's rates are assumed{too}."
