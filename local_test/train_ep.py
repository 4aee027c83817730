"""Expert parallelism, for a mixture of experts: `stepjudge run train_ep.py --hparams cpu-moe`.

Each rank keeps a quarter of every layer's experts, and trains on a quarter of the rows. A token is
sent to the ranks that hold the experts it chose, and their results come back. Any `dp_size` works
beside `ep_size`.

Over the link: in each layer two all-to-alls of the tokens and two of their gradients, and once per
step an all-reduce of all gradients but the experts'. It pays when experts are most of the weights.

Not for the production benchmark, whose model has no experts.
"""

from functools import cache
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch.distributed.tensor import DTensor

from stepjudge.parallel import ProcessGroups, TokenMean, expert_parallel, own_rows, reduce_gradients


def get_strategy():
    return {"dp_size": 1, "ep_size": 4}


@cache  # Connect once, in the untimed warm-up.
def make_groups(device):
    return ProcessGroups.from_strategy(get_strategy(), device)


def make_optimizer(model):
    # The experts are DTensors, which can't share a fused kernel with plain tensors.
    kinds = {}
    for parameter in model.parameters():
        kinds.setdefault(isinstance(parameter, DTensor), []).append(parameter)
    groups = [{"params": parameters} for parameters in kinds.values()]
    return torch.optim.AdamW(groups, lr=1e-4, weight_decay=0.1, betas=(0.9, 0.95), fused=True)


def inner_steps(model, data_iterator, optimizer, num_steps, device, num_gpus=1):
    groups = make_groups(device)
    expert_parallel(model, groups)
    optimizer = make_optimizer(model)

    for _ in range(num_steps):
        batch = next(data_iterator)
        rows = own_rows(batch, groups).to(device)
        labels = rows[:, 1:].flatten()
        # Dividing by all ranks' tokens makes every gradient a plain sum, an expert's too.
        mean = TokenMean(labels, groups)
        logits = model(rows[:, :-1]).logits
        mean(F.cross_entropy(logits.flatten(0, 1).float(), labels, reduction="sum")).backward()
        reduce_gradients(model.parameters(), groups)
        optimizer.step()
        optimizer.zero_grad()

    has_last_row = groups.ep.rank() == groups.ep.size() - 1
    return SimpleNamespace(
        final_logits=logits[-1:].detach() if has_last_row else None,
        total_tokens=batch.numel() * num_steps,
        final_loss=mean.total().item(),
        # The experts stay shards: the judge puts them together.
        final_state=model.state_dict() if groups.dp.rank() == 0 else None,
    )
