"""Tensor parallelism for a Hugging Face model, as a plan for DTensor."""

from typing import Any

from torch import nn
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    PrepareModuleInput,
    RowwiseParallel,
    parallelize_module,
)

from stepjudge.parallel.anatomy import Anatomy, names_in_forward, refusal
from stepjudge.parallel.groups import ProcessGroups, all_reduce
from stepjudge.parallel.logits import require_only_a_head

_COLUMNS = {"self_attn": ("q_proj", "k_proj", "v_proj"), "mlp": ("gate_proj", "up_proj")}
_ROWS = {"self_attn": "o_proj", "mlp": "down_proj"}
# An attention that reads one of these expects to have all its heads.
_HEAD_COUNTS = {"num_heads", "num_attention_heads", "num_key_value_heads"}


def tensor_parallel(model: Any, groups: ProcessGroups) -> None:
    """Split the attention heads, the MLP columns and the vocabulary over `groups.tp`, in place.

    The model's logits are then this rank's shard, for `vocab_parallel_cross_entropy`. Attention or
    an MLP that tp doesn't divide stays whole on every rank. The weights must be the same on all
    ranks: each cuts out its own shard, and nothing is sent.
    """
    if (ranks := groups.tp.size()) == 1:
        return
    anatomy = Anatomy.of(model, "tensor_parallel")
    _require_llama_shape(anatomy)
    if isinstance(anatomy.head.weight, DTensor):
        raise ValueError("tensor_parallel needs a model that is not sharded yet.")
    mesh, tied = groups.mesh["tp"], anatomy.is_tied()
    for layer in anatomy.layers:
        if plan := _plan(layer, ranks):
            parallelize_module(layer, mesh, plan, src_data_rank=None)
        if "self_attn" in plan:
            _sum_what_heads_share(layer.self_attn, groups)

    rows = RowwiseParallel(input_layouts=Replicate())
    parallelize_module(anatomy.table, mesh, rows, src_data_rank=None)
    parallelize_module(anatomy.head, mesh, ColwiseParallel(), src_data_rank=None)
    table = anatomy.table.weight
    if tied:
        anatomy.head.weight = table
    if table.requires_grad:
        table.register_hook(_own_rows)


def _require_llama_shape(anatomy: Anatomy) -> None:
    require_only_a_head(anatomy, "tensor_parallel")
    needed = [f"{block}.{name}" for block in _ROWS for name in (*_COLUMNS[block], _ROWS[block])]
    for number, layer in enumerate(anatomy.layers):
        linear = {name for name, module in layer.named_modules() if isinstance(module, nn.Linear)}
        if missing := next((name for name in needed if name not in linear), None):
            path = f"{anatomy.body_name}.{anatomy.layers_name}.{number}.{missing}"
            raise refusal("tensor_parallel", anatomy.model, f"it has no {path}")


def _plan(layer: Any, ranks: int) -> dict[str, ParallelStyle]:
    # Marking a block's input as replicated once, rather than in each projection, lets the
    # projections' input gradients add up locally and share one all-reduce.
    plan: dict[str, ParallelStyle] = {}
    whole = Replicate()
    if _columns_divide(layer.mlp, ranks):
        plan["mlp"] = PrepareModuleInput(input_layouts=whole, desired_input_layouts=whole)
    if _heads_divide(layer.self_attn, ranks):
        layouts: dict[str, Placement] = {"hidden_states": whole}
        plan["self_attn"] = PrepareModuleInput(
            input_kwarg_layouts=layouts, desired_input_kwarg_layouts=layouts
        )
    for block in list(plan):
        plan |= {f"{block}.{name}": ColwiseParallel() for name in _COLUMNS[block]}
        plan[f"{block}.{_ROWS[block]}"] = RowwiseParallel()
    return plan


def _columns_divide(mlp: Any, ranks: int) -> bool:
    """Any other weight, such as a norm's, may mix them."""
    return not _other_weights(mlp, "mlp") and mlp.up_proj.out_features % ranks == 0


def _heads_divide(attention: Any, ranks: int) -> bool:
    """Any other weight than a norm of one head may mix them, as in OLMo 2."""
    size, others = getattr(attention, "head_dim", None), _other_weights(attention, "self_attn")
    return (
        size is not None
        and attention.k_proj.out_features % (size * ranks) == 0
        and not names_in_forward(type(attention)) & _HEAD_COUNTS
        and all("norm" in name and weight.shape == (size,) for name, weight in others.items())
    )


def _other_weights(module: nn.Module, block: str) -> dict[str, nn.Parameter]:
    projections = (*_COLUMNS[block], _ROWS[block])
    return {n: weight for n, weight in module.named_parameters() if not n.startswith(projections)}


def _own_rows(gradient: DTensor | None) -> DTensor | None:
    """DTensor gives a sharded lookup the whole table's gradient. A deferred head gives None."""
    return None if gradient is None else gradient.redistribute(placements=[Shard(0)])


def _sum_what_heads_share(attention: Any, groups: ProcessGroups) -> None:
    """Qwen3's query and key norms stay whole, but see only this rank's heads."""
    for parameter in attention.parameters():
        if parameter.requires_grad and not isinstance(parameter, DTensor):
            parameter.register_hook(lambda gradient: all_reduce(gradient.clone(), groups.tp))
