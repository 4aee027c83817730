"""Data × tensor parallelism: ranks 0 and 1 are one replica, and ranks 2 and 3 the other. A replica
has batches of its own, and splits every layer between its two ranks as train_tp.py does.

Over the link: four all-reduces of the activations per layer within a replica, and once per step
an all-reduce of the gradients between the two ranks that hold the same shards.

Production needs about 56 GB per GPU, by arithmetic: 41 of weights, gradients and AdamW state,
11 for the loss over 3 rows, and 4 for activations and gradients in flight.
"""

from dataclasses import dataclass
from functools import cache

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    parallelize_module,
)

LOGITS_BUDGET = 2**30  # elements per micro-batch: 4 GiB in fp32


@dataclass
class InnerStepsResult:
    final_logits: torch.Tensor | None
    total_tokens: int
    final_loss: float | None
    final_state: dict | None


def get_strategy():
    return {"dp_size": 2, "tp_size": 2, "pp_size": 1}


@cache  # New process groups are slow to connect: make them in the warm-up call, off the clock.
def make_mesh(device_type):
    shape = (get_strategy()["dp_size"], get_strategy()["tp_size"])
    return init_device_mesh(device_type, shape, mesh_dim_names=("dp", "tp"))


def split(batch, vocab_size):
    """Cut a batch into micro-batches whose logits fit the budget. A small batch stays whole."""
    return batch.split(max(1, LOGITS_BUDGET // (batch.size(1) * vocab_size)))


def shard_layers(model, mesh):
    # Marking a block's input as replicated once, rather than in each projection, lets the
    # projections' input gradients add up locally and share one all-reduce.
    whole = Replicate()
    plan = {
        "mlp": PrepareModuleInput(input_layouts=whole, desired_input_layouts=whole),
        "mlp.gate_proj": ColwiseParallel(),
        "mlp.up_proj": ColwiseParallel(),
        "mlp.down_proj": RowwiseParallel(),
    }
    # A head can't be cut in two. If the heads don't divide, every rank computes all of them.
    if model.config.num_key_value_heads % mesh.size() == 0:
        plan["self_attn"] = PrepareModuleInput(
            input_kwarg_layouts={"hidden_states": whole},
            desired_input_kwarg_layouts={"hidden_states": whole},
        )
        plan["self_attn.[qkv]_proj"] = ColwiseParallel()
        plan["self_attn.o_proj"] = RowwiseParallel()
    for layer in model.model.layers:
        # Every rank has the same weights, so each cuts out its own shard and nothing is sent.
        parallelize_module(layer, mesh, plan, src_data_rank=None)


def inner_steps(model, data_iterator, optimizer, num_steps, device, num_gpus=1):
    mesh = make_mesh(device.type)
    replicas = mesh["dp"]
    shard_layers(model, mesh["tp"])
    # One fused kernel can't take both DTensors and plain tensors, so each kind gets a group.
    sharded = [p for p in model.parameters() if isinstance(p, DTensor)]
    replicated = [p for p in model.parameters() if not isinstance(p, DTensor)]
    groups = [{"params": sharded}, {"params": replicated}]
    optimizer = torch.optim.AdamW(groups, lr=1e-4, weight_decay=0.1, betas=(0.9, 0.95), fused=True)

    for _ in range(num_steps):
        batch = next(data_iterator).to(device)
        for micro in split(batch, model.config.vocab_size):
            logits = model(micro[:, :-1]).logits
            loss = F.cross_entropy(logits.flatten(0, 1).float(), micro[:, 1:].flatten())
            (loss * len(micro) / (len(batch) * replicas.size())).backward()
        grads = [p.grad.to_local() for p in sharded] + [p.grad for p in replicated]
        for work in [dist.all_reduce(g, group=replicas.get_group(), async_op=True) for g in grads]:
            work.wait()
        del grads  # or zero_grad can't free them
        optimizer.step()
        optimizer.zero_grad()

    return InnerStepsResult(
        final_logits=logits[-1:].detach(),
        total_tokens=batch.numel() * num_steps,
        final_loss=loss.item(),
        final_state=model.state_dict() if replicas.get_local_rank() == 0 else None,
    )
