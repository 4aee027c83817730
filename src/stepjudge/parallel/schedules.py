"""Choosing among torch's pipeline schedules, and a number of micro-batches that one can take."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, get_args

from torch import Tensor
from torch.distributed import pipelining

from stepjudge.parallel.groups import require_count
from stepjudge.parallel.torch_internals import Pass, schedule_in

Schedule = Literal["1f1b", "interleaved", "zero_bubble", "zero_bubble_h2"]


def count_stages_per_rank(schedule: Schedule, asked: int | None) -> int:
    if schedule not in (names := get_args(Schedule)):
        raise ValueError(f"schedule must be one of {', '.join(names)}, not {schedule!r}.")
    if asked is None:
        return 2 if schedule == "interleaved" else 1
    require_count("stages_per_rank", asked)
    if schedule in ("1f1b", "zero_bubble_h2") and asked > 1:
        raise ValueError(f"{schedule} has one stage per rank. For {asked}, use interleaved.")
    return asked


def count_micro_batches(schedule: Schedule, ranks: int, rows: int, wanted: float) -> int:
    """The nearest to `wanted` that makes equal micro-batches, and if possible one for each rank."""
    counts = [count for count in range(1, rows + 1) if rows % count == 0]
    if schedule != "1f1b":  # These run in equal rounds of at least one micro-batch for each rank.
        counts = [count for count in counts if count % max(1, count // ranks) == 0]
    enough = [count for count in counts if count >= ranks] or counts[-1:]
    return min(enough, key=lambda count: max(count / wanted, wanted / count))


def make_schedule(
    schedule: Schedule,
    stages: list[Any],
    micro_batches: int,
    loss: Callable[[Tensor, Tensor], Tensor],
) -> Any:
    kind: Any
    if schedule == "1f1b":
        # With too few micro-batches there is nothing to alternate, and torch's 1F1B refuses.
        filled = micro_batches >= stages[0].num_stages
        kind = pipelining.Schedule1F1B if filled else pipelining.ScheduleGPipe
    elif schedule == "interleaved":
        kind = pipelining.ScheduleInterleaved1F1B
    elif schedule == "zero_bubble":
        kind = pipelining.ScheduleInterleavedZeroBubble
    else:
        kind = schedule_in(partial(_h2, stages[0].num_stages, micro_batches))
    # The loss is already a share of the whole step's mean.
    return kind(stages[0] if schedule == "1f1b" else stages, micro_batches, loss, scale_grads=False)


def _h2(ranks: int, micro_batches: int, rank: int) -> list[tuple[Pass, int]]:
    """ZB-H2 of Qi et al., "Zero Bubble Pipeline Parallelism".

    A stage runs forward passes until its first gradient can be back, and keeps enough weight
    gradients for the end of the step to last until the next step's first input comes.
    """
    ahead = 2 * (ranks - rank) - 1
    lags: dict[Pass, int] = {
        "BACKWARD_INPUT": ahead,
        "FORWARD": 0,
        "BACKWARD_WEIGHT": ahead + 2 * rank,
    }
    return [
        (kind, turn - lag)
        for turn in range(micro_batches + ahead + 2 * rank)
        for kind, lag in lags.items()
        if 0 <= turn - lag < micro_batches
    ]
