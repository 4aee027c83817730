"""Expert parallelism: each rank keeps some of the experts, and the tokens travel to them.

The router, attention and any shared expert stay whole, and see only this rank's rows.
"""

import copy
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed import ProcessGroup
from torch.distributed.tensor import DTensor, Shard

from stepjudge.parallel.groups import ProcessGroups


def expert_parallel(model: Any, groups: ProcessGroups) -> None:
    """Share each layer's routed experts out over `groups.ep`, in place, as DTensors.

    The weights must be the same on all ranks: each cuts out its own experts, and nothing is sent.
    From now on, all ranks of the group must make the same forward and backward passes.
    """
    if (ranks := groups.ep.size()) == 1:
        return
    for experts in _routed_experts(model, ranks):
        for name, weight in list(experts.named_parameters()):
            own = weight.detach().chunk(ranks)[groups.ep.rank()].clone()
            shard = DTensor.from_local(own, groups.mesh["ep"], [Shard(0)])
            setattr(experts, name, nn.Parameter(shard, weight.requires_grad))
        experts.forward = partial(_forward, experts, groups.ep)


def own_rows(batch: Tensor, groups: ProcessGroups) -> Tensor:
    """This rank's share of its replica's rows. The last rank of `groups.ep` has the last row."""
    if len(batch) < (ranks := groups.ep.size()):
        raise ValueError(f"An ep_size of {ranks} needs as many rows, and there are {len(batch)}.")
    return batch.tensor_split(ranks)[groups.ep.rank()]


def is_expert(parameter: Tensor) -> bool:
    """Whether `expert_parallel` has shared it out."""
    return (
        isinstance(parameter, DTensor)
        and parameter.device_mesh.mesh_dim_names == ("ep",)
        and parameter.placements[0].is_shard()
    )


def _forward(
    experts: Any, group: ProcessGroup, tokens: Tensor, choices: Tensor, weights: Tensor
) -> Tensor:
    """`tokens` is [n, hidden]. The router's `choices` and their `weights` are [n, k]."""
    # 1. Sort the n × k copies by expert, which also sorts them by the rank that they go to.
    order = choices.flatten().argsort(stable=True)
    leaving = choices.flatten().bincount(minlength=experts.num_experts).view(group.size(), -1)

    # 2. Tell each rank how many copies each of its experts gets from here.
    arriving = torch.empty_like(leaving)
    dist.all_to_all_single(arriving, leaving, group=group)
    sent, received = torch.stack([leaving.sum(1), arriving.sum(1)]).tolist()

    # 3. Send them. They arrive sorted by sender, and then by expert.
    arrived = _AllToAll.apply(tokens[order // choices.size(1)], sent, received, group)
    numbers = torch.arange(arriving.size(1), device=tokens.device).repeat(group.size())
    numbers = numbers.repeat_interleave(arriving.flatten(), output_size=len(arrived))

    # 4. Run this rank's experts, and send the results back the way they came.
    results = _AllToAll.apply(_run_own(experts, arrived, numbers), received, sent, group)

    # 5. Undo the sort, and weigh. The weights never travel, and neither does their gradient.
    results = results[order.argsort()].unflatten(0, choices.shape)
    mixed: Tensor = (results * weights[..., None]).sum(1)
    return mixed.to(tokens.dtype)


def _run_own(experts: Any, tokens: Tensor, numbers: Tensor) -> Tensor:
    """The model's own code, on a stand-in that has only this rank's experts, counted from 0."""
    if not (count := len(tokens)):
        # A blank token keeps this rank in the backward pass, where the others will wait for it.
        tokens, numbers = nn.functional.pad(tokens, (0, 0, 0, 1)), numbers.new_zeros(1)
    stand_in = copy.copy(experts)
    for name, weight in experts.named_parameters():
        vars(stand_in)[name] = own = weight.to_local()
        stand_in.num_experts = len(own)
    ones = tokens.new_ones(len(tokens), 1)
    results: Tensor = type(experts).forward(stand_in, tokens, numbers[:, None], ones)
    return results[:count]


class _AllToAll(torch.autograd.Function):
    """Rank r gets the next `sent[r]` rows. A row's gradient goes back to where the row was."""

    @staticmethod
    def forward(
        context: Any, rows: Tensor, sent: list[int], received: list[int], group: ProcessGroup
    ) -> Tensor:
        context.way_back = received, sent, group
        arrived = rows.new_empty(sum(received), rows.size(1))
        dist.all_to_all_single(arrived, rows.contiguous(), received, sent, group=group)
        return arrived

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _AllToAll.apply(gradient, *context.way_back), None, None, None


def _routed_experts(model: Any, ranks: int) -> list[Any]:
    """Every layer is checked before any is changed."""
    kind = type(model).__name__
    found = {name: module for name, module in model.named_modules() if name.endswith(".experts")}
    if not found:
        raise ValueError(f"expert_parallel needs routed experts, and this {kind} has none.")
    for name, experts in found.items():
        if not _is_stacked(experts):
            raise ValueError(
                f"expert_parallel needs experts that are stacked as Mixtral's are, "
                f"and {name} of this {kind} is not."
            )
        if any(isinstance(weight, DTensor) for weight in experts.parameters()):
            raise ValueError("expert_parallel needs experts that are not sharded yet.")
        if experts.num_experts % ranks:
            raise ValueError(
                f"An ep_size of {ranks} doesn't divide the {experts.num_experts} experts of {name}."
            )
    return list(found.values())


def _is_stacked(experts: Any) -> bool:
    """transformers marks experts that it calls with tokens, choices and weights by their layout."""
    tensors = [*experts.named_parameters(), *experts.named_buffers()]
    count = getattr(experts, "num_experts", None)
    return hasattr(experts, "is_transposed") and all(
        "." not in name and isinstance(tensor, nn.Parameter) and tensor.shape[:1] == (count,)
        for name, tensor in tensors
    )
