"""The process groups of one strategy."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import ProcessGroup
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

# dp is outermost because the judge gives a replica consecutive ranks.
_AXES = ("dp", "pp", "cp", "tp")
_ALONE: Any = None
_SHORTHANDS = {"ddp": "dp_size", "fsdp": "dp_size", "tp": "tp_size"}


@dataclass(frozen=True)
class ProcessGroups:
    """This rank's groups. An axis that a strategy doesn't use is a group of one."""

    mesh: DeviceMesh
    """With the axes dp, pp, cp and tp, for DTensor and FSDP. If ep is above 1, it is a fifth."""
    dp: ProcessGroup
    tp: ProcessGroup
    pp: ProcessGroup
    cp: ProcessGroup
    dp_cp: ProcessGroup
    """The ranks that hold the same weights, experts aside, and see different tokens."""
    embedding: ProcessGroup | None
    """The two ends of the pipeline, which share a tied weight. None between them, or if pp is 1."""
    ep: ProcessGroup = _ALONE
    """The ranks that share out the experts, and a replica's rows. By default, this rank alone."""

    def __post_init__(self) -> None:
        if self.ep is _ALONE:
            object.__setattr__(self, "ep", _alone(self.mesh))

    @classmethod
    def from_strategy(
        cls, strategy: Mapping[str, int] | str, device: torch.device | str
    ) -> "ProcessGroups":
        """Every rank must call this, with what `get_strategy` returns."""
        sizes = _sizes(strategy, dist.get_world_size())
        axes = (*_AXES, "ep") if sizes["ep_size"] > 1 else _AXES
        shape = tuple(sizes[f"{axis}_size"] for axis in axes)
        mesh = init_device_mesh(torch.device(device).type, shape, mesh_dim_names=axes)
        dp, pp, cp, tp = map(mesh.get_group, _AXES)
        ep = mesh.get_group("ep") if "ep" in axes else _ALONE
        if "ep" in axes:
            dp_cp = _own_group(mesh.mesh.view(1, -1)) if dp.size() > 1 else ep
        elif dp.size() > 1 and cp.size() > 1:
            dp_cp = _own_group(mesh.mesh.permute(1, 3, 0, 2).flatten(2))
        else:
            dp_cp = dp if cp.size() == 1 else cp
        assert dp_cp is not None
        ends = mesh.mesh.movedim(1, -1)[..., [0, -1]]
        return cls(mesh, dp, tp, pp, cp, dp_cp, _own_group(ends) if pp.size() > 1 else None, ep)


def _sizes(strategy: Mapping[str, int] | str, ranks: int) -> dict[str, int]:
    if isinstance(strategy, str) and strategy.lower() in _SHORTHANDS:
        strategy = {_SHORTHANDS[strategy.lower()]: ranks}
    if not isinstance(strategy, Mapping):
        raise ValueError(f'A strategy is a dict of sizes, "ddp", "fsdp" or "tp", not {strategy!r}.')
    sizes = {f"{axis}_size": 1 for axis in (*_AXES, "ep")}
    for key, size in strategy.items():
        if key not in sizes:
            raise ValueError(f"{key!r} is not a strategy key. The keys are {', '.join(sizes)}.")
        require_count(key, size)
        sizes[key] = size
    if (product := prod(sizes.values())) != ranks:
        raise ValueError(f"The sizes in {strategy} multiply to {product}, not to {ranks} ranks.")
    if sizes["ep_size"] > 1 and sizes["dp_size"] * sizes["ep_size"] != ranks:
        raise ValueError(f"The toolkit combines ep_size only with dp_size, not as in {strategy}.")
    return sizes


def _alone(mesh: DeviceMesh) -> ProcessGroup:
    """A group of this rank only. An unused axis has one, which spares making another."""
    unused = (group for group in mesh.get_all_groups() if group.size() == 1)
    group = next(unused, None) or _own_group(mesh.mesh[..., None])
    assert group is not None
    return group


def _own_group(ranks: torch.Tensor) -> ProcessGroup | None:
    """Make a group of each innermost row, as every rank must, and return this rank's."""
    own: ProcessGroup | None
    own, _ = dist.new_subgroups_by_enumeration(ranks.flatten(0, -2).tolist())
    return own


def require_count(name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise ValueError(f"{name} must be an integer of at least 1, not {value!r}.")


def require_group(group: object, example: str) -> None:
    """torch takes None for the world, which is the right group until a second axis is added."""
    if not isinstance(group, ProcessGroup):
        raise TypeError(
            f"group must be a process group that this rank is in, such as {example}, "
            f"not {group!r}. It never defaults to the world."
        )


def all_reduce(
    tensor: torch.Tensor, group: ProcessGroup, op: dist.ReduceOp.RedOpType = dist.ReduceOp.SUM
) -> torch.Tensor:
    """In place. A group of one costs nothing."""
    if group.size() > 1:
        dist.all_reduce(tensor, op, group)
    return tensor
