"""Pipeline parallelism: each rank is a stage with some of the layers, and micro-batches flow
through the stages. The last stage has the output head, so it gets fewer layers.

Over the link: one activation forward and its gradient back, per micro-batch and stage boundary.
No weights travel, so a slow link hardly matters. The cost is idle time while the pipeline fills
and drains. The zero-bubble schedule shortens that: a stage sends its input's gradient back first,
and computes its weights' gradients when it would otherwise wait. In its H2 form, a stage also runs
forward passes ahead until its first gradient is back.

Production needs about 47 GB on the fullest GPU, by `stepjudge estimate`. About half of that is the
activations and gradients in flight.
"""

from functools import cache

import torch

from stepjudge.parallel import Pipeline, ProcessGroups

# Smaller micro-batches fill the pipeline sooner. But a GPU would finish their kernels faster than
# Python can launch them. In production this makes 8, and H2 needs 7 to keep four stages busy.
CPU_MICRO_BATCH_TOKENS, GPU_MICRO_BATCH_TOKENS = 256, 2048


def get_strategy():
    return {"dp_size": 1, "tp_size": 1, "pp_size": 4}


@cache  # New process groups are slow to connect: make them in the warm-up call, off the clock.
def make_groups(device):
    return ProcessGroups.from_strategy(get_strategy(), device)


def inner_steps(model, data_iterator, optimizer, num_steps, device, num_gpus=1):
    on_gpu = device.type == "cuda"
    # A copy from the host waits for the GPU, so make them all now. Nothing in a step waits for it.
    batches = [next(data_iterator).to(device) for _ in range(num_steps)]
    pipeline = Pipeline(
        model,
        make_groups(device),
        batches[0][:, :-1].shape,
        schedule="zero_bubble_h2",
        micro_batch_tokens=GPU_MICRO_BATCH_TOKENS if on_gpu else CPU_MICRO_BATCH_TOKENS,
        compile=on_gpu,  # The norms, the MLP's gate and the loss. The warm-up call pays for it.
    )
    # A stage keeps only a few micro-batches' activations, so it needn't compute them twice.
    for module in model.modules():
        module.gradient_checkpointing = False
    # The model now has only this stage's parameters.
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=1e-4, weight_decay=0.1, betas=(0.9, 0.95), fused=True
    )

    for batch in batches:
        pipeline.step(batch[:, :-1], batch[:, 1:])
        optimizer.step()

    # Each stage returns its own weights, and the last one the logits and the loss.
    return pipeline.result(total_tokens=batch.numel() * num_steps)
