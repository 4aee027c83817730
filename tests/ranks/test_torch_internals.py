"""If one of these fails on a new torch, mend ranks/torch_internals.py. It has the name."""

import ast
import traceback
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch._inductor.compile_worker import subproc_pool
from torch._subclasses import FakeTensorMode
from torch.distributed import distributed_c10d as c10d
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.tensor import DTensor, Partial, Shard
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint

from stepjudge.paths import PACKAGE
from stepjudge.ranks import torch_internals as internals
from tests.support import wait_for

NOT_TORCHS = {
    "_getframe",
    "_current_frames",
    "_exit",
    "_fields",
    "_make",
    "_replace",
    "_attn_implementation",
}


@pytest.fixture
def third_of_four():
    dist.init_process_group("fake", store=FakeStore(), rank=2, world_size=4)
    yield
    dist.destroy_process_group()


def test_no_other_module_uses_a_private_name_of_torch():
    files = [
        f for part in ("ranks", "parallel", "benchmark") for f in (PACKAGE / part).rglob("*.py")
    ]
    used, own = {}, set(NOT_TORCHS)
    for file in (file for file in files if file.name != "torch_internals.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                    own.add(name)
                case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                    own.add(name)
                case (
                    ast.Attribute(attr=name)
                    | ast.alias(name=name)
                    | ast.ImportFrom(module=str(name))
                    | ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(name), *_])
                ):
                    used |= dict.fromkeys(name.split("."), file.name)
    private = {n: f for n, f in used.items() if n.startswith("_") and not n.startswith("__")}
    assert {name: file for name, file in private.items() if name not in own} == {}


@pytest.mark.parametrize("name", [n for names in internals.COLLECTIVES.values() for n in names])
def test_a_collectives_operator_and_its_schema(name):
    assert "process_group" in internals.argument_names(getattr(torch.ops.c10d, name).default)


def test_the_names_that_a_dry_run_needs():
    assert all(hasattr(torch.ops.aten, n) for n in (*internals.UNMARKED_VIEWS, internals.ASSERTION))
    nested = ([1, 2], {"a": 3})
    assert internals.flatten(nested)[0] == [1, 2, 3]
    assert internals.unflatten(*internals.flatten(nested)) == nested
    c10d_operators = torch.ops.c10d.allreduce_.default, torch.ops.c10d.send.default
    assert list(map(internals.count_results, c10d_operators)) == [2, 1]
    work = dist.Work.unbox(internals.finished_work([torch.ones(())]))
    assert work.get_future().wait() == [1]
    keys = internals.from_hooks_down(add := torch.ops.aten.add.Tensor)
    assert add.redispatch(keys, torch.ones(()), torch.ones(())) == 2
    assert not internals.is_finding_shapes()
    with FakeTensorMode():
        assert internals.is_finding_shapes()


def test_the_functional_namespace_and_the_cpus_attention():
    assert getattr(torch.ops, internals.FUNCTIONAL).wait_tensor
    with torch.profiler.profile() as profiled:
        torch.nn.functional.scaled_dot_product_attention(*torch.ones(3, 1, 1, 2, 8))
    assert f"aten::{internals.CPU_ATTENTION}" in [event.name for event in profiled.events()]


def test_a_hook_is_called_while_its_library_lives_and_is_never_compiled():
    compiled = []

    def kernel(keys, tensor):
        return torch.ops.aten.sinc.default.redispatch(keys & internals.BELOW_HOOKS, tensor) + 1

    def backend(graph, _):
        compiled.append(graph)
        return graph

    internals.never_compile(kernel)
    with internals.scoped_library("aten") as library:
        internals.hook(library, "sinc", kernel)
        assert torch.zeros(1).sinc() == 2
        outside_the_graph = torch.compiler.disable(lambda x: x.sinc(), recursive=False)
        assert torch.compile(lambda x: outside_the_graph(x), backend=backend)(torch.zeros(1)) == 2
    assert (torch.zeros(1).sinc(), compiled) == (1, [])


def test_the_storage_address():
    tensor = torch.ones(4)
    assert internals.storage_address(tensor[2:]) == internals.storage_address(tensor)
    assert internals.storage_address(tensor.clone()) != internals.storage_address(tensor)


def test_new_group_goes_through_its_helper(third_of_four, monkeypatch):
    helper, seen = getattr(*internals.NEW_GROUP), []

    def spy(*arguments, **options):
        seen.append(internals.new_group_of(helper, *arguments, **options))
        return helper(*arguments, **options)

    monkeypatch.setattr(*internals.NEW_GROUP, spy)
    with internals.uncounted_groups():
        dist.new_group([2], use_local_synchronization=True)
    dist.new_group([1, 2])
    assert seen[1] == ("1", [1, 2])


def test_the_default_timeout_of_a_group(monkeypatch):
    for name in ("default_pg_timeout", "default_pg_nccl_timeout"):
        monkeypatch.setattr(c10d, name, getattr(c10d, name))
    internals.set_default_group_timeout(week := timedelta(days=7))
    assert [c10d._get_default_timeout(backend) for backend in ("gloo", "nccl")] == [week, week]


@pytest.mark.parametrize("nested", [False, True])
def test_a_call_from_the_engine_and_the_end_of_the_backward_pass(nested):
    events = []

    def from_the_engine(_):
        events.append(internals.called_by_the_engine())
        internals.at_end_of_backward(lambda: events.append("end"))

    weight = torch.ones(1, requires_grad=True)
    weight.register_hook(from_the_engine)
    given = torch.ones(1, requires_grad=True)
    (checkpoint(weight.mul, given, use_reentrant=True) if nested else weight * given).backward()
    assert events == [not nested, "end"]
    assert not internals.called_by_the_engine()


def test_backward_goes_through_the_engines_function(monkeypatch):
    calls = []
    monkeypatch.setattr(*internals.RUN_BACKWARD, lambda *_, **__: calls.append(1))
    torch.ones(1, requires_grad=True).sum().backward()
    assert calls == [1]


def test_a_shards_start_and_storage(third_of_four):
    local = torch.ones(3, 5)
    tensor = DTensor.from_local(local, init_device_mesh("cpu", (4,)), [Shard(0)])
    assert tuple(internals.shard_start(tensor)) == (6, 0)
    assert internals.local_storage(tensor).data_ptr() == local.data_ptr()


def test_a_shards_indices_and_a_partial_tensors_terms(third_of_four):
    mesh = init_device_mesh("cpu", (2, 2))
    strided = DTensor.from_local(
        torch.ones(3, 4), mesh, [_StridedShard(1, split_factor=2), Partial()]
    )
    assert {d: own.tolist() for d, own in internals.shard_indices(strided).items()} == {
        1: [2, 3, 6, 7]
    }
    with torch.profiler.profile() as profiled:
        internals.reduce_terms(torch.ones(4), strided).clone()
    assert [event.name for event in profiled.events()].count("c10d::allreduce_") == 1


def test_the_default_store_and_the_sharded_tensor(third_of_four):
    assert isinstance(internals.default_store(), dist.Store)
    assert issubclass(internals.ShardedTensor, torch.Tensor)


def test_every_operator_that_communicates_is_hooked():
    names = torch._C._dispatch_get_all_op_names()
    operators = {name.removeprefix("c10d::") for name in names if name.startswith("c10d::")}
    hooked = {name for names in internals.COLLECTIVES.values() for name in names}
    assert operators - hooked <= {"send", "recv_", "recv_any_source_", "check_for_nan"}


def test_the_name_of_gloos_loop():
    backend = dist.ProcessGroupGloo(dist.HashStore(), 0, 1)
    names = Path("/proc/self/task")
    assert wait_for(lambda: f"{internals.GLOO_LOOP}\n" in map(Path.read_text, names.glob("*/comm")))
    backend.shutdown()


def test_the_compilers_files():
    stack = []

    def backend(graph, _):
        stack.extend(frame.filename for frame in traceback.extract_stack())
        return graph

    torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))
    assert any(map(internals.COMPILER_FILES.search, stack))
    assert internals.COMPILE_POOL_FILES.search(subproc_pool.__file__)


def test_the_wrappers_prefixes_and_the_flat_parameter(third_of_four):
    inner = torch.compile(checkpoint_wrapper(torch.nn.Linear(4, 4, bias=False)))
    assert getattr(inner, internals.COMPILED_MODULE)
    model = FullyShardedDataParallel(inner, device_id=torch.device("cpu"), use_orig_params=True)
    ((name, _),) = torch.nn.Sequential(model).named_parameters()
    assert name.count(".") == 4 and internals.WRAPPER_PREFIXES.sub("", name) == "0.weight"
    assert internals.flat_parameter(model).numel() == 4
