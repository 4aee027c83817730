"""Pipeline stages, on torch's stock 1F1B schedule."""

import torch
import torch.distributed as dist
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from tests.submissions.compression import Loop, send_int8
from tests.submissions.stock_pipeline import Stage, end_stages, make_schedule


class Pipeline(Loop):
    def prepare(self):
        self.rank, self.stages = dist.get_rank(), dist.get_world_size()
        self.first, self.last = self.rank == 0, self.rank == self.stages - 1
        tied = self.model.lm_head.weight is self.model.model.embed_tokens.weight
        self.ends = end_stages() if tied else None
        self.stage = Stage(self.model, self.rank, self.stages)
        self.schedule = self.logits = self.loss = None

    def accumulate(self, batch):
        if self.schedule is None:
            self.schedule = make_schedule(self.stage, self.rank, self.stages, batch, self.device)
        inputs, losses = [batch[:, :-1].contiguous()] if self.first else [], []
        self.schedule.step(*inputs, target=batch[:, 1:], losses=losses, return_outputs=False)
        if self.last:
            self.logits, self.loss = self.stage.last_row, losses[-1].item()

    def reduce(self):
        if self.ends is not None and (self.first or self.last):
            tied = self.model.model.embed_tokens if self.first else self.model.lm_head
            dist.all_reduce(tied.weight.grad, group=self.ends)


class Int8Pipeline(Pipeline):
    def prepare(self):
        send_int8(self.model.model.layers)
        super().prepare()


class TiedNotSummed(Pipeline):
    def reduce(self):
        pass


class RescaledGradients(Pipeline):
    """Each call of the schedule divides all the gradients, the earlier call's included."""

    def accumulate(self, batch):
        for half in batch.chunk(2):
            super().accumulate(half)


PREPARED = set()


class CrusadesHabits(Pipeline):
    """Caches on id(model), leaves its wrappers' prefixes in, and gathers everything on rank 0."""

    def prepare(self):
        if id(self.model) in PREPARED:
            raise RuntimeError("A cache on id(model) would have returned the warm-up's stage.")
        PREPARED.add(id(self.model))
        self.model.config.use_cache = False
        layers = self.model.model.layers
        for index, layer in enumerate(layers):
            layer.self_attn.layer_idx = 0
            layers[index] = checkpoint_wrapper(layer)
        super().prepare()

    def run(self, data_iterator, num_steps):
        return super().run(iter([next(data_iterator) for _ in range(num_steps)]), num_steps)

    def finish(self, result):
        own = {f"module._orig_mod.{name}": p.detach() for name, p in self.model.named_parameters()}
        gathered = [None] * self.stages if self.first else None
        dist.gather_object((own, self.logits, self.loss), gathered)
        result.final_state = None
        if self.first:
            result.final_state = {k: v for state, _, _ in gathered for k, v in state.items()}
            _, result.final_logits, result.final_loss = gathered[-1]
        elif not self.last:
            result.final_logits, result.final_loss = torch.zeros(1), 0.0
