"""Tensor parallelism for a Hugging Face model, as a plan for DTensor."""

from typing import Any

from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    PrepareModuleInput,
    RowwiseParallel,
    parallelize_module,
)

from stepjudge.parallel.groups import ProcessGroups, all_reduce
from stepjudge.parallel.llama import is_tied, require_llama_shape

_COLUMNS = {"self_attn": ("q_proj", "k_proj", "v_proj"), "mlp": ("gate_proj", "up_proj")}
_ROWS = {"self_attn": "o_proj", "mlp": "down_proj"}


def tensor_parallel(model: Any, groups: ProcessGroups) -> None:
    """Split the attention heads, the MLP columns and the vocabulary over `groups.tp`, in place.

    The model's logits are then this rank's shard, for `vocab_parallel_cross_entropy`. Attention or
    an MLP that tp doesn't divide stays whole on every rank. The weights must be the same on all
    ranks: each cuts out its own shard, and nothing is sent.
    """
    if (ranks := groups.tp.size()) == 1:
        return
    needed = [f"{block}.{name}" for block in _ROWS for name in (*_COLUMNS[block], _ROWS[block])]
    require_llama_shape(model, "tensor_parallel", *needed)
    if isinstance(model.lm_head.weight, DTensor):
        raise ValueError("tensor_parallel needs a model that is not sharded yet.")
    mesh, whole, tied = groups.mesh["tp"], Replicate(), is_tied(model)

    # Marking a block's input as replicated once, rather than in each projection, lets the
    # projections' input gradients add up locally and share one all-reduce.
    plan: dict[str, ParallelStyle] = {}
    if model.config.intermediate_size % ranks == 0:
        plan["mlp"] = PrepareModuleInput(input_layouts=whole, desired_input_layouts=whole)
    attention = model.model.layers[0].self_attn
    if model.config.num_key_value_heads % ranks == 0 and _heads_are_independent(attention):
        layouts: dict[str, Placement] = {"hidden_states": whole}
        plan["self_attn"] = PrepareModuleInput(
            input_kwarg_layouts=layouts, desired_input_kwarg_layouts=layouts
        )
    for block in list(plan):
        plan |= {f"{block}.{name}": ColwiseParallel() for name in _COLUMNS[block]}
        plan[f"{block}.{_ROWS[block]}"] = RowwiseParallel()
    for layer in model.model.layers:
        parallelize_module(layer, mesh, plan, src_data_rank=None)
        if "self_attn" in plan:
            _sum_what_heads_share(layer.self_attn, groups)

    ends = {
        "model.embed_tokens": RowwiseParallel(input_layouts=whole),
        "lm_head": ColwiseParallel(),
    }
    parallelize_module(model, mesh, ends, src_data_rank=None)
    table = model.model.embed_tokens.weight
    if tied:
        model.lm_head.weight = table
    if table.requires_grad:
        table.register_hook(_own_rows)


def _heads_are_independent(attention: Any) -> bool:
    """Any weight but the projections and a norm of one head may mix them, as in OLMo 2."""
    projections = (*_COLUMNS["self_attn"], _ROWS["self_attn"])
    return all(
        name.startswith(projections) or ("norm" in name and weight.shape == (attention.head_dim,))
        for name, weight in attention.named_parameters()
    )


def _own_rows(gradient: DTensor | None) -> DTensor | None:
    """DTensor gives a sharded lookup the whole table's gradient. A deferred head gives None."""
    return None if gradient is None else gradient.redistribute(placements=[Shard(0)])


def _sum_what_heads_share(attention: Any, groups: ProcessGroups) -> None:
    """Qwen3's query and key norms stay whole, but see only this rank's heads."""
    for parameter in attention.parameters():
        if parameter.requires_grad and not isinstance(parameter, DTensor):
            parameter.register_hook(lambda gradient: all_reduce(gradient.clone(), groups.tp))
