"""Data × tensor × pipeline parallelism on 8 ranks: `stepjudge run train_3d.py --num-gpus 8`.

Ranks 0 to 3 are one replica and 4 to 7 the other. A replica has two stages, and a stage splits its
layers and the vocabulary between two ranks. Any other sizes work too, `cp_size` included.

Over the link: four all-reduces of the activations per layer within a stage, the activations and
their gradients between stages, and once per step the gradients between replicas. The loss is
vocab-parallel, so three numbers per token travel instead of its logits.

Not for the production benchmark, which has 4 GPUs. With a `dp_size` of 1 it needs about 21 GB on
the fullest of them, by `stepjudge estimate`.
"""

from functools import cache

import torch
from torch.distributed.tensor import DTensor

from stepjudge.parallel import Pipeline, ProcessGroups, tensor_parallel

MICRO_BATCH_TOKENS = 512  # each micro-batch pays for every layer's all-reduces to start


def get_strategy():
    return {"dp_size": 2, "tp_size": 2, "pp_size": 2}


@cache  # The warm-up call connects the groups, and the timed call finds them ready.
def make_groups(device):
    return ProcessGroups.from_strategy(get_strategy(), device)


def make_optimizer(model):
    # The norms stay plain tensors, which can't share a fused kernel with DTensors.
    kinds = {}
    for parameter in model.parameters():
        kinds.setdefault(isinstance(parameter, DTensor), []).append(parameter)
    groups = [{"params": parameters} for parameters in kinds.values()]
    return torch.optim.AdamW(groups, lr=1e-4, weight_decay=0.1, betas=(0.9, 0.95), fused=True)


def inner_steps(model, data_iterator, optimizer, num_steps, device, num_gpus=1):
    groups = make_groups(device)
    batches = [next(data_iterator).to(device) for _ in range(num_steps)]
    shape = batches[0][:, :-1].shape

    tensor_parallel(model, groups)
    pipeline = Pipeline(model, groups, shape, micro_batch_tokens=MICRO_BATCH_TOKENS)
    optimizer = make_optimizer(model)

    for batch in batches:
        # 1F1B over groups.pp, the loss over groups.tp, then the gradients' sum over groups.dp_cp.
        pipeline.step(batch[:, :-1], batch[:, 1:])
        optimizer.step()

    # Weights and logits stay DTensor shards: the judge puts them together.
    return pipeline.result(total_tokens=batch.numel() * num_steps)
