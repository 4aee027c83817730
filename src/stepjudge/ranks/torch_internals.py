"""Every private name of torch that the ranks use. Any release may move one.

Each has a test in tests/ranks/test_torch_internals.py.
"""

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch._dynamo  # Most files need it, so the launcher loads it once for all ranks.
from torch._C._dynamo import eval_frame
from torch.distributed import distributed_c10d as c10d
from torch.distributed._shard.sharded_tensor import ShardedTensor as ShardedTensor
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset
from torch.utils import _pytree

from stepjudge.protocol.journal import Op

COLLECTIVES = {
    Op.all_reduce: ("allreduce_", "allreduce_coalesced_"),
    Op.all_gather: (
        "allgather_",
        "_allgather_base_",
        "allgather_coalesced_",
        "allgather_into_tensor_coalesced_",
    ),
    Op.reduce_scatter: (
        "reduce_scatter_",
        "_reduce_scatter_base_",
        "reduce_scatter_tensor_coalesced_",
    ),
    Op.all_to_all: ("alltoall_", "alltoall_base_"),
    Op.broadcast: ("broadcast_",),
    Op.reduce: ("reduce_",),
    Op.gather: ("gather_",),
    Op.scatter: ("scatter_",),
    Op.barrier: ("barrier",),
    Op.monitored_barrier: ("monitored_barrier_",),
}
"""The operators of `torch.ops.c10d`."""
FUNCTIONAL = "_c10d_functional"
"""The namespace of the collectives that DTensor and compiled graphs call."""
FUSED_SGD = "_fused_sgd_"
CPU_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
NEW_GROUP = c10d, "_new_process_group_helper"
RUN_BACKWARD = torch.autograd, "_engine_run_backward"
COMPILER_FILES = re.compile(
    r"/torch/(_dynamo/convert_frame|_inductor/(compile_fx|async_compile|codecache))\.py"
)
"""A thread with one of these on its stack compiles, or waits for a compiler."""
COMPILE_POOL_FILES = re.compile(r"/torch/_inductor/compile_worker/")
"""Those of the threads that look after the compiler's processes, and stay when it has finished."""
GLOO_LOOP = "gloo_tcp_loop"
"""The name of the threads that move gloo's bytes."""
COMPILED_MODULE = "_orig_mod"
WRAPPER_PREFIXES = re.compile(
    rf"(?<![^.])(module|{COMPILED_MODULE}|_checkpoint_wrapped_module|_fsdp_wrapped_module)\."
)

_HOOK_KEY = torch._C.DispatchKey.BackendSelect
BELOW_HOOKS = torch._C._dispatch_keyset_full_after(_HOOK_KEY)
"""A hook goes on with `operator.redispatch(keys & BELOW_HOOKS, ...)`."""
ASSERTION = "_assert_async"
UNMARKED_VIEWS = ("_unsafe_view", "set_", "_local_scalar_dense")
"""Operators that touch at most one number, though torch doesn't count them as views."""

flatten: Callable[[Any], tuple[list[Any], Any]] = _pytree.tree_flatten
unflatten: Callable[[list[Any], Any], Any] = _pytree.tree_unflatten
storage_address: Callable[[torch.Tensor], int] = vars(torch._C)["_storage_address"]
_graph_task = torch._C._current_graph_task_id
_engine: Any = torch.autograd.Variable._execution_engine


def scoped_library(namespace: str) -> AbstractContextManager[torch.library.Library]:
    """Its hooks go when the context ends."""
    library: AbstractContextManager[Any] = torch.library._scoped_library(namespace, "IMPL")
    return library


def hook(library: torch.library.Library, name: str, kernel: Callable[..., Any]) -> None:
    """`kernel(keys, *arguments)` runs below autograd and tensor subclasses, on any device."""
    library.impl(name, kernel, _HOOK_KEY.name, with_keyset=True)


def never_compile(*functions: Callable[..., Any]) -> None:
    """The compiler never traces into a kernel, but it would compile the frames that one opens."""
    skip = eval_frame._FrameAction.SKIP
    for function in functions:
        strategy = eval_frame._FrameExecStrategy(skip, skip)
        eval_frame.set_code_exec_strategy(function.__code__, strategy)


def argument_names(operator: Any) -> list[str]:
    return [argument.name for argument in operator._schema.arguments]


def is_finding_shapes() -> bool:
    """DTensor tries each new operator on torch's own fake tensors first."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def from_hooks_down(operator: Any) -> Any:
    """The keys with which `operator.redispatch` skips a dispatch mode, but not a hook."""
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    return keys.add(_HOOK_KEY) if operator.has_kernel_for_dispatch_key(_HOOK_KEY) else keys


def count_results(operator: Any) -> int:
    return len(operator._schema.returns)


def finished_work(tensors: list[torch.Tensor]) -> Any:
    """What an operator of c10d gives, once these tensors have arrived."""
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(tensors)
    return vars(torch._C._distributed_c10d)["_create_work_from_future"](future).boxed()


def new_group_of(helper: Any, *arguments: Any, **options: Any) -> tuple[str, Sequence[int]]:
    """The name and the ranks of the group that a call of NEW_GROUP makes."""
    given = inspect.signature(helper).bind(*arguments, **options).arguments
    return given["group_name"], given["global_ranks_in_group"] or range(given["group_size"])


@contextmanager
def uncounted_groups() -> Iterator[None]:
    """Torch names groups by counting. A file's first is number 1, whatever we made before."""
    count = c10d._world.group_count
    yield
    c10d._world.group_count = count


def default_store() -> Any:
    return c10d._get_default_store()


def set_default_group_timeout(timeout: timedelta) -> None:
    """A new group doesn't inherit the world's."""
    vars(c10d).update(default_pg_timeout=timeout, default_pg_nccl_timeout=timeout)


def called_by_the_engine() -> bool:
    """Whether our caller was called straight from C++ in a backward pass, and not a nested one.

    Reentrant checkpointing nests one for each layer.
    """
    if _graph_task() == -1:
        return False
    caller = sys._getframe(1).f_back
    if caller and caller.f_code.co_name != RUN_BACKWARD[1]:
        return False
    while caller and caller.f_code.co_filename != torch.autograd.function.__file__:
        caller = caller.f_back
    return caller is None


def at_end_of_backward(callback: Callable[[], object]) -> None:
    _engine.queue_callback(callback)


def shard_start(tensor: DTensor) -> tuple[int, ...]:
    """Where this rank's shard begins in the whole tensor."""
    mesh, placements = tensor.device_mesh, tensor.placements
    return compute_local_shape_and_global_offset(tensor.shape, mesh, placements)[1]


def shard_indices(tensor: DTensor) -> dict[int, torch.Tensor]:
    """For each sharded dimension, the indices that this rank holds. Torch's own cut finds them."""
    mesh, indices = tensor.device_mesh, {}
    placements: Sequence[Any] = tensor.placements
    for place, count, own in zip(placements, mesh.shape, mesh.get_coordinate() or (), strict=True):
        if not (place.is_replicate() or place.is_partial()):
            dim = place.dim % tensor.dim()
            if dim not in indices:
                indices[dim] = torch.arange(tensor.size(dim), device="cpu")
            line = indices[dim].view([-1 if d == dim else 1 for d in range(tensor.dim())])
            indices[dim] = place._split_tensor(line, count, with_padding=False)[0][own].flatten()
    return indices


def reduce_terms(local: torch.Tensor, tensor: DTensor) -> torch.Tensor:
    """Unlike `redistribute`, this never involves the mesh's other dimensions."""
    placements: Sequence[Any] = tensor.placements
    for dim, place in enumerate(placements):
        if place.is_partial():
            local = place._reduce_value(local, tensor.device_mesh, dim)
    return local


def flat_parameter(module: torch.nn.Module) -> Any:
    """Where FSDP1 keeps a module's weights."""
    return getattr(module, "_flat_param", None)


def local_storage(tensor: torch.Tensor) -> torch.UntypedStorage:
    """Unlike `to_local`, this is safe on a parameter whose process group has gone."""
    return getattr(tensor, "_local_tensor", tensor).untyped_storage()
