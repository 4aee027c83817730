"""Fully sharded data parallelism (FSDP2): every rank trains on batches of its own, but keeps only
a quarter of the weights, gradients and AdamW state. A layer is whole only while it runs.

Over the link, per layer and micro-batch: an all-gather of the weights for the forward pass,
another for the backward pass, and a reduce-scatter of the gradients. A slow link hurts.

Production needs about 33 GB per GPU, by `stepjudge estimate`, 17 of them for the sharded state.
"""

from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

LOGITS_BUDGET = 2**30  # elements per micro-batch: 4 GiB in fp32


@dataclass
class InnerStepsResult:
    final_logits: torch.Tensor | None
    total_tokens: int
    final_loss: float | None
    final_state: dict | None


def get_strategy():
    return {"dp_size": 4, "tp_size": 1, "pp_size": 1}


def split(batch, vocab_size):
    """Cut a batch into micro-batches whose logits fit the budget. A small batch stays whole."""
    return batch.split(max(1, LOGITS_BUDGET // (batch.size(1) * vocab_size)))


def shares_weights(layers):
    return len(list(layers.parameters())) < sum(len(list(each.parameters())) for each in layers)


def inner_steps(model, data_iterator, optimizer, num_steps, device, num_gpus=1):
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    for layers in model.get_decoder().children():  # Each family has its own name for the list.
        if isinstance(layers, torch.nn.ModuleList) and not shares_weights(layers):
            for layer in layers:
                fully_shard(layer, mesh=mesh)
    # The root takes what is left. The embedding and the head stay together, as they may be tied.
    fully_shard(model, mesh=mesh)
    # Sharding replaced the parameters, so the optimizer has to come after it.
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=1e-4, weight_decay=0.1, betas=(0.9, 0.95), fused=True
    )

    for _ in range(num_steps):
        batch = next(data_iterator).to(device)
        for micro in split(batch, model.config.get_text_config().vocab_size):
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
