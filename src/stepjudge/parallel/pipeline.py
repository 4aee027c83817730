"""One rank's part of a pipeline, from a batch to gradients that are ready for the optimizer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.pipelining import PipelineStage
from torch.distributed.tensor import DTensor, Shard

from stepjudge.parallel import schedules
from stepjudge.parallel.anatomy import Anatomy
from stepjudge.parallel.balance import balance, head_cost
from stepjudge.parallel.compiled import compile_pointwise
from stepjudge.parallel.context import context_parallel, is_context_parallel
from stepjudge.parallel.cross_entropy import IGNORE_INDEX, vocab_parallel_cross_entropy
from stepjudge.parallel.deferred import Waiting, defer_weight_gradients, take
from stepjudge.parallel.gradients import local_gradient
from stepjudge.parallel.groups import ProcessGroups, all_reduce, require_count
from stepjudge.parallel.head import align_head
from stepjudge.parallel.logits import is_head_alone, logits_of
from stepjudge.parallel.reduction import TokenMean, reduce_gradients
from stepjudge.parallel.stages import cut, splittable
from stepjudge.parallel.zigzag import Zigzag


@dataclass
class StageResult:
    """What `inner_steps` returns."""

    final_logits: Tensor | None
    total_tokens: int
    final_loss: float | None
    final_state: dict[str, Tensor] | None


class Pipeline:
    """Cuts `model` down to this rank's stages, in place. Make the optimizer afterwards.

    `shape` is the `[rows, length]` of one replica's inputs. Any of dp, tp, pp and cp may be above
    1. With tp, call `tensor_parallel` first.
    """

    def __init__(
        self,
        model: Any,
        groups: ProcessGroups,
        shape: Sequence[int],
        *,
        schedule: schedules.Schedule = "1f1b",
        stages_per_rank: int | None = None,
        micro_batch_tokens: int = 256,
        layers_per_stage: Sequence[int] | None = None,
        compile: bool = False,
    ) -> None:
        self._anatomy = anatomy = splittable(model)
        _check(anatomy, groups, shape, micro_batch_tokens)
        rows, length = self._shape = tuple(shape)
        rank, ranks = groups.pp.rank(), groups.pp.size()
        per_rank = schedules.count_stages_per_rank(schedule, stages_per_rank)
        self.layers_per_stage = _layers_per_stage(
            anatomy, length, ranks, per_rank, layers_per_stage
        )
        """For every stage, on whichever rank. Stage s is on rank s % pp."""

        self._model, self._groups, self._compile = model, groups, compile
        self._first, self._last, self._tied = rank == 0, rank == ranks - 1, anatomy.is_tied()
        self._device, dtype = anatomy.head.weight.device, anatomy.head.weight.dtype
        width, self._head_alone = anatomy.table.weight.size(1), is_head_alone(anatomy)
        self._zigzag = Zigzag(length, groups.cp, self._device)
        self._mean: TokenMean | None = None
        self._last_row: Tensor | None = None
        if groups.cp.size() > 1:
            context_parallel(model)
        own = range(rank, ranks * per_rank, ranks)
        options = {"zigzag": self._zigzag} if is_context_parallel(model) else {}
        self._stages = cut(anatomy, self.layers_per_stage, own, options)

        if compile:
            compile_pointwise(model)
        plain_head = "forward" not in vars(anatomy.head)  # The caller may have replaced it.
        waiting: Waiting | None = None
        if schedule.startswith("zero_bubble"):
            defer_weight_gradients(model.modules(), waiting := [])
        if plain_head:
            align_head(anatomy.head, waiting)

        tokens = self._zigzag.positions.size(1)
        wanted = rows * tokens / micro_batch_tokens
        self.micro_batches = schedules.count_micro_batches(schedule, ranks, rows, wanted)
        """How many a step has."""

        # Stating the shapes spares the stages a trial pass to find them out.
        size = (rows // self.micro_batches, tokens, width)
        hidden = torch.empty(size, dtype=dtype, device="meta", requires_grad=True)
        index = torch.empty(1, dtype=torch.int64, device="meta")
        runners = [
            PipelineStage(
                stage,
                number,
                ranks * per_rank,
                self._device,
                input_args=hidden if number else index,
                output_args=hidden,
                group=groups.pp,
                dw_builder=None if waiting is None else partial(take, waiting),
            )
            for number, stage in zip(own, self._stages, strict=True)
        ]
        self._schedule = schedules.make_schedule(schedule, runners, self.micro_batches, self._loss)

    def step(self, inputs: Tensor, labels: Tensor) -> None:
        """Set every gradient to that of the mean loss over all replicas' tokens.

        Every rank of a replica passes the same whole rows. A label of −100 doesn't count. If they
        are on the device already, no step after the first makes the host wait for it.
        """
        if not tuple(inputs.shape) == tuple(labels.shape) == self._shape:
            raise ValueError(
                f"This Pipeline takes inputs and labels of shape {list(self._shape)}, "
                f"not {list(inputs.shape)} and {list(labels.shape)}."
            )
        self._model.zero_grad()
        if self._last:
            labels = self._zigzag.shard(labels.to(self._device), fill=IGNORE_INDEX)
            self._mean = TokenMean(labels, self._groups)
        if self._first:
            self._run_from(self._zigzag.shard(inputs.to(self._device), fill=0), labels)
        else:
            self._schedule.step(target=labels, return_outputs=False)

        reduce_gradients(self._model.parameters(), self._groups)
        if self._tied and self._groups.embedding is not None:
            # Each end of the pipeline has seen only its own use of the weight.
            end = self._anatomy.table if self._first else self._anatomy.head
            if end.weight.requires_grad:
                all_reduce(local_gradient(end.weight), self._groups.embedding)

    def result(self, total_tokens: int) -> StageResult:
        """This rank's share of the last step's result. Every rank must call it."""
        logits, loss = None, None
        if self._mean is not None and self._last_row is not None:
            logits, loss = self._whole_row(self._last_row.contiguous()), self._mean.total().item()
        # Copies of a weight would only lengthen the handover.
        state = self._model.state_dict() if self._groups.dp_cp.rank() == 0 else None
        return StageResult(logits, total_tokens, loss, state)

    def _run_from(self, inputs: Tensor, labels: Tensor) -> None:
        """The embedding's gradient is as large as its table, so it is made once for all rows."""
        embedded = self._anatomy.table(inputs)
        pieces = [piece.requires_grad_() for piece in embedded.detach().chunk(self.micro_batches)]
        self._stages[0].embedded = pieces
        self._schedule.step(torch.arange(self.micro_batches), target=labels, return_outputs=False)
        if embedded.requires_grad:
            embedded.backward(torch.cat([piece.grad for piece in pieces]))
        pieces.clear()

    def _loss(self, hidden: Tensor, labels: Tensor) -> Tensor:
        """The head runs here, since the schedule would keep a stage's output until its backward."""
        assert self._mean is not None
        self._last_row = None
        anatomy = self._anatomy
        logits = anatomy.head(hidden) if self._head_alone else logits_of(anatomy, hidden)
        self._last_row = logits[-1:].detach()
        tp = self._groups.tp
        return self._mean(vocab_parallel_cross_entropy(logits, labels, tp, compile=self._compile))

    def _whole_row(self, row: Tensor) -> Tensor:
        if self._groups.cp.size() > 1:
            row = self._zigzag.gather(row)
        if self._groups.tp.size() == 1:
            return row
        whole = torch.empty(*row.shape[:2], len(self._anatomy.head.weight), device="meta")
        mesh = self._groups.mesh["tp"]
        return DTensor.from_local(row, mesh, [Shard(2)], shape=whole.shape, stride=whole.stride())


def _check(
    anatomy: Anatomy, groups: ProcessGroups, shape: Sequence[int], micro_batch_tokens: int
) -> None:
    if len(shape) != 2 or min(shape) < 1:
        raise ValueError(f"shape must be the inputs' [rows, length], not {list(shape)}.")
    require_count("micro_batch_tokens", micro_batch_tokens)
    if groups.ep.size() > 1:
        raise ValueError("Pipeline takes no ep_size above 1: train as train_ep.py does.")
    if groups.tp.size() > 1 and not isinstance(anatomy.head.weight, DTensor):
        raise ValueError("tp_size is above 1, so call tensor_parallel(model, groups) first.")


def _layers_per_stage(
    anatomy: Anatomy, length: int, ranks: int, per_rank: int, given: Sequence[int] | None
) -> tuple[int, ...]:
    layers, stages = len(anatomy.layers), ranks * per_rank
    if given is None:
        return tuple(balance(layers, head_cost(anatomy.model, length), ranks, per_rank))
    if len(given) != stages or sum(given) != layers or 0 in given[:-1] or min(given) < 0:
        raise ValueError(
            f"layers_per_stage must be {stages} counts that add up to {layers}, "
            f"of which only the last may be 0, not {list(given)}."
        )
    return tuple(given)
