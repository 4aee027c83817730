"""Data parallelism: every rank keeps the whole model and trains on batches of its own.

Over the link: one all-reduce of all the gradients per step, in buckets that overlap the backward
pass. The traffic grows with the model, not with the batch.

Not for the production benchmark: its weights, gradients and AdamW state take 67 GB on every rank,
which leaves too little of an 80 GB GPU for the logits. train_fsdp.py shards them.
"""

from contextlib import nullcontext
from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel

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


def inner_steps(model, data_iterator, optimizer, num_steps, device, num_gpus=1):
    # The model arrives identical on every rank, so the weights need no broadcast.
    ddp = DistributedDataParallel(model, init_sync=False, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=1e-4, weight_decay=0.1, betas=(0.9, 0.95), fused=True
    )

    for _ in range(num_steps):
        batch = next(data_iterator).to(device)
        micro_batches = split(batch, model.config.get_text_config().vocab_size)
        for micro in micro_batches:
            # Gradients add up locally, and are averaged during the last backward pass.
            with nullcontext() if micro is micro_batches[-1] else ddp.no_sync():
                logits = ddp(micro[:, :-1]).logits
                loss = F.cross_entropy(logits.flatten(0, 1).float(), micro[:, 1:].flatten())
                (loss * len(micro) / len(batch)).backward()
        if any(p.grad is None for p in model.parameters() if p.requires_grad):
            raise ValueError("This model has unused weights: give DDP find_unused_parameters=True.")
        optimizer.step()
        optimizer.zero_grad()

    return InnerStepsResult(
        final_logits=logits[-1:].detach(),
        total_tokens=batch.numel() * num_steps,
        final_loss=loss.item(),
        final_state=model.state_dict() if dist.get_rank() == 0 else None,
    )
