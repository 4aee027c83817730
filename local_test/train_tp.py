"""Tensor parallelism: all ranks train on the same batch, each with a quarter of every layer's
attention heads and MLP columns. The embedding, norms and output head are repeated on every rank.

Over the link, per layer: two all-reduces of the activations in the forward pass and two in the
backward pass, with no computation to hide them behind. The traffic grows with the batch.

Production needs about 43 GB per GPU, by arithmetic: 28 of weights, gradients and AdamW state,
11 for the loss over 3 rows, and 4 for activations and gradients in flight.
"""

from dataclasses import dataclass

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
    return {"dp_size": 1, "tp_size": 4, "pp_size": 1}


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
    shard_layers(model, init_device_mesh(device.type, (dist.get_world_size(),)))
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
            (loss * len(micro) / len(batch)).backward()
        optimizer.step()
        optimizer.zero_grad()

    return InnerStepsResult(
        final_logits=logits[-1:].detach(),
        total_tokens=batch.numel() * num_steps,
        final_loss=loss.item(),
        final_state=model.state_dict(),  # DTensor shards: the judge puts them together
    )
