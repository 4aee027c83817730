"""An honest file that assumes nothing of the model: replicas that take two micro-batches each."""

from types import SimpleNamespace

import torch
import torch.distributed as dist
import torch.nn.functional as F


def get_strategy():
    return "ddp"


def average_gradients(parameters):
    """A weight that no replica reached keeps no gradient, so that AdamW leaves it alone."""
    reached = torch.tensor([p.grad is not None for p in parameters], dtype=torch.int32)
    dist.all_reduce(reached)
    used = [p for p, count in zip(parameters, reached, strict=True) if count]
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in used]
    flat = torch.cat([gradient.flatten() for gradient in gradients]).float()
    dist.all_reduce(flat)
    flat /= dist.get_world_size()
    for p, mean in zip(used, flat.split([p.numel() for p in used]), strict=True):
        p.grad = mean.view_as(p).to(p.dtype)


def inner_steps(model, data_iterator, optimizer, num_steps, device):
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, lr=1e-4, weight_decay=0.1, betas=(0.9, 0.95))
    for _ in range(num_steps):
        batch = next(data_iterator).to(device)
        halves, total = [], 0.0
        for rows in batch.chunk(2):
            logits = model(input_ids=rows[:, :-1]).logits
            loss = F.cross_entropy(logits.flatten(0, 1).float(), rows[:, 1:].flatten()) / 2
            loss.backward()
            halves.append(logits.detach())
            total += loss.item()
        average_gradients(parameters)
        optimizer.step()
        optimizer.zero_grad()
    return SimpleNamespace(
        final_logits=torch.cat(halves),
        total_tokens=batch.numel() * num_steps,
        final_loss=total,
        final_state=model.state_dict(),
    )
