"""The ways to split a benchmark that the planner knows, each as a file that can be submitted."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod

from stepjudge.contract.source import Source
from stepjudge.hparams.settings import Hparams
from stepjudge.hparams.starters import with_optimizer

_AXES = ("dp_size", "tp_size", "pp_size", "cp_size")
_SCHEDULES = ("1f1b", "interleaved", "zero_bubble", "zero_bubble_h2")
_SIZES = 3
"""How many sizes of micro-batch are tried."""
_MOST_GPU_TOKENS = 4096
"""Larger micro-batches take more memory, and make a GPU no faster."""

_TOP = '''"""{title}."""

from functools import cache
{standard}
import torch
{imports}


def get_strategy():
    return {strategy}


@cache  # Connect once, in the untimed warm-up.
def make_groups(device):
    return ProcessGroups.from_strategy(get_strategy(), device)


def make_optimizer(model):
    kinds = {{}}  # One fused kernel can't take both DTensors and plain tensors.
    for parameter in model.parameters():
        kinds.setdefault(type(parameter), []).append(parameter)
    groups = [{{"params": parameters}} for parameters in kinds.values()]
    return torch.optim.AdamW(groups, lr=1e-4, weight_decay=0.1, betas=(0.9, 0.95), fused=True)


def inner_steps(model, data_iterator, optimizer, num_steps, device, num_gpus=1):
    groups = make_groups(device)
    batches = [next(data_iterator).to(device) for _ in range(num_steps)]
{checkpoints}'''
_NO_CHECKPOINTS = """    for module in model.modules():  # The activations fit, so keep them.
        module.gradient_checkpointing = False
"""
_PIPELINE = """    tensor_parallel(model, groups)
    pipeline = Pipeline(
        model,
        groups,
        batches[0][:, :-1].shape,
        schedule="{schedule}",
        micro_batch_tokens={tokens},
        compile={compile},
    )
    optimizer = make_optimizer(model)
    for batch in batches:
        pipeline.step(batch[:, :-1], batch[:, 1:])
        optimizer.step()
    return pipeline.result(total_tokens=batches[0].numel() * num_steps)
"""
_FSDP = """    for layers in model.get_decoder().children():
        for layer in layers if isinstance(layers, torch.nn.ModuleList) else ():
            fully_shard(layer, mesh=groups.mesh["dp"])
    fully_shard(model, mesh=groups.mesh["dp"])
    optimizer = make_optimizer(model)
    for batch in batches:
        for micro in batch.split({rows}):
            logits = model(micro[:, :-1]).logits
            loss = F.cross_entropy(logits.flatten(0, 1).float(), micro[:, 1:].flatten())
            (loss * len(micro) / len(batch)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return SimpleNamespace(
        final_logits=logits[-1:].detach(),
        total_tokens=batch.numel() * num_steps,
        final_loss=loss.item(),
        final_state=model.state_dict(),
    )
"""
_FSDP_IMPORTS = """import torch.nn.functional as F
from torch.distributed.fsdp import fully_shard

from stepjudge.parallel import ProcessGroups"""
_PIPELINE_IMPORTS = "\nfrom stepjudge.parallel import Pipeline, ProcessGroups, tensor_parallel"


@dataclass(frozen=True)
class Candidate:
    sizes: tuple[int, ...]
    schedule: str
    """One of `Pipeline`'s, or "fsdp"."""
    rows: int
    """Of a micro-batch."""
    recomputes: bool = False

    @property
    def strategy(self) -> dict[str, int]:
        return dict(zip(_AXES, self.sizes, strict=True))

    @property
    def layout(self) -> str:
        used = [f"{key[:2]} {size}" for key, size in self.strategy.items() if size > 1]
        return "FSDP" if self.schedule == "fsdp" else " × ".join(used) or "one rank"

    def __str__(self) -> str:
        schedule = f", {self.schedule}" * (self.strategy["pp_size"] > 1)
        rows = f"{self.rows} row{'s' * (self.rows > 1)}"
        return f"{self.layout}{schedule}, {rows} at a time{', recomputed' * self.recomputes}"

    def source(self, hparams: Hparams) -> Source:
        fsdp, keeps = self.schedule == "fsdp", not self.recomputes
        top = _TOP.format(
            title=self,
            standard="from types import SimpleNamespace\n" * fsdp,
            imports=_FSDP_IMPORTS if fsdp else _PIPELINE_IMPORTS,
            strategy=str(self.strategy).replace("'", '"'),
            checkpoints=_NO_CHECKPOINTS * (keeps and hparams.gradient_checkpointing),
        )
        tokens = self.rows * (hparams.benchmark_sequence_length - 1) // self.strategy["cp_size"]
        steps = (_FSDP if fsdp else _PIPELINE).format(
            rows=self.rows,
            schedule=self.schedule,
            tokens=max(1, tokens),
            compile=hparams.device == "cuda",
        )
        return Source("train_plan.py", with_optimizer(top + steps, hparams.optimizer))


def candidates(hparams: Hparams) -> Iterator[list[Candidate]]:
    """For each layout and schedule, its sizes of micro-batch from the smallest."""
    ranks = hparams.ranks
    factors = [size for size in range(1, ranks + 1) if ranks % size == 0]
    layouts = [sizes for sizes in product(factors, repeat=len(_AXES)) if prod(sizes) == ranks]
    ways = [(sizes, s) for sizes in layouts for s in (_SCHEDULES if sizes[2] > 1 else ["1f1b"])]
    for sizes, schedule in [((ranks, 1, 1, 1), "fsdp")] * (ranks > 1) + ways:
        yield [Candidate(sizes, schedule, rows) for rows in _rows(hparams, *sizes[2:])]


def _rows(hparams: Hparams, stages: int, pieces: int) -> list[int]:
    """The largest that divide the batch and leave a micro-batch for each stage."""
    batch = hparams.benchmark_batch_size
    most = batch // stages
    if hparams.device == "cuda":
        most = min(most, _MOST_GPU_TOKENS * pieces // hparams.benchmark_sequence_length)
    return [rows for rows in range(1, max(1, most) + 1) if batch % rows == 0][-_SIZES:]
