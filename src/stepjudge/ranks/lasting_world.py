"""Keeping the world group up for a file that tidies up as a torchrun script does."""

import inspect
from functools import wraps
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from stepjudge.ranks.torch_internals import default_store


def keep_world_up() -> None:
    """Destroying it is put off until the file starts another. It patches torch for good.

    The second call of `inner_steps` needs it, and to start it again would take every rank, whether
    or not each had destroyed its own.
    """
    destroy, init = dist.destroy_process_group, dist.init_process_group
    store, rank, size = default_store(), dist.get_rank(), dist.get_world_size()
    destroyed, worlds = False, 0

    @wraps(destroy)
    def destroy_later(group: Any = None) -> None:
        nonlocal destroyed
        if group is None or group is dist.group.WORLD:
            destroyed = True
        else:
            destroy(group)

    @wraps(init)
    def init_again(*arguments: Any, **options: Any) -> None:
        nonlocal destroyed, worlds
        given = inspect.signature(init).bind(*arguments, **options).arguments
        if destroyed:
            destroyed, worlds = False, worlds + 1
            destroy()
            if given.get("store") is None:  # Ours still has the port, and the old world's keys.
                own = dist.PrefixStore(f"world-{worlds}", store)
                given.update(init_method=None, store=own, rank=rank, world_size=size)
        init(**given)

    for module in (dist, c10d):
        vars(module).update(destroy_process_group=destroy_later, init_process_group=init_again)
