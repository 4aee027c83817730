"""Choosing among torch's pipeline schedules, and a number of micro-batches that one can take."""

from collections.abc import Callable
from typing import Any, Literal, get_args

from torch import Tensor
from torch.distributed import pipelining
from torch.distributed.pipelining.schedules import _Action, _ComputationType

from stepjudge.parallel.groups import require_count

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
    else:
        kind = pipelining.ScheduleInterleavedZeroBubble if schedule == "zero_bubble" else _H2
    # The loss is already a share of the whole step's mean.
    return kind(stages[0] if schedule == "1f1b" else stages, micro_batches, loss, scale_grads=False)


class _H2(pipelining.ScheduleInterleavedZeroBubble):
    """ZB-H2 of Qi et al., "Zero Bubble Pipeline Parallelism". Only the order of work is new.

    A stage runs forward passes until its first gradient can be back, and keeps enough weight
    gradients for the end of the step to last until the next step's first input comes.
    """

    def _calculate_single_rank_operations(self, rank: int) -> list[_Action | None]:
        count, ahead = self._n_microbatches, 2 * (self.pp_group_size - rank) - 1
        lags = (
            (_ComputationType.BACKWARD_INPUT, ahead),
            (_ComputationType.FORWARD, 0),
            (_ComputationType.BACKWARD_WEIGHT, ahead + 2 * rank),
        )
        return [
            _Action(rank, kind, turn - lag)
            for turn in range(count + ahead + 2 * rank)
            for kind, lag in lags
            if 0 <= turn - lag < count
        ]
