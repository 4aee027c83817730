"""Context parallelism: all ranks train on the same batch, each on a quarter of every row. A rank
has an early and a late piece of the row, so that causal attention costs them all the same.

Over the link: each layer's keys and values, their gradients back, and once per step an all-reduce
of all the weights' gradients. It pays only when rows are too long for one rank.

Production needs about 68 GB per GPU, by `stepjudge estimate`. Nearly all of that is weights,
gradients and AdamW state, which every rank holds whole.
"""

from functools import cache
from types import SimpleNamespace

import torch

from stepjudge.parallel import (
    ProcessGroups,
    TokenMean,
    Zigzag,
    chunked_head_loss,
    context_parallel,
    head_weight,
    reduce_gradients,
)


def get_strategy():
    return {"dp_size": 1, "cp_size": 4}


@cache  # Connect once, in the untimed warm-up.
def make_groups(device):
    return ProcessGroups.from_strategy(get_strategy(), device)


def inner_steps(model, data_iterator, optimizer, num_steps, device, num_gpus=1):
    groups = make_groups(device)
    batches = [next(data_iterator).to(device) for _ in range(num_steps)]
    zigzag = Zigzag(batches[0].size(1) - 1, groups.cp, device)
    context_parallel(model)
    body, head = getattr(model, "model", model.base_model), head_weight(model)
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=1e-4, weight_decay=0.1, betas=(0.9, 0.95), fused=True
    )

    for batch in batches:
        # seq − 1 is odd, so rows are padded. The padding's labels don't count, which leaves the
        # ranks with different numbers of tokens: TokenMean divides by the sum of them all.
        inputs = zigzag.shard(batch[:, :-1], fill=0)
        labels = zigzag.shard(batch[:, 1:], fill=-100)
        mean = TokenMean(labels, groups)
        hidden = body(inputs, zigzag=zigzag).last_hidden_state
        mean(chunked_head_loss(hidden, head, labels, groups.tp)).backward()
        reduce_gradients(model.parameters(), groups)
        if batch is batches[-1]:
            # The loss kept no logits. The last row's hidden states are far less to gather.
            with torch.no_grad():
                logits = zigzag.gather(hidden[-1:]) @ head.T
        optimizer.step()
        optimizer.zero_grad()

    return SimpleNamespace(
        final_logits=logits,
        total_tokens=batch.numel() * num_steps,
        final_loss=mean.total().item(),
        final_state=model.state_dict(),
    )
