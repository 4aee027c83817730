"""A failure here means that a release of torch has moved something in torch_internals.py."""

import ast
import pkgutil
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.distributed.pipelining import PipelineStage

from stepjudge.parallel import torch_internals
from tests.parallel.oracle import groups_of

SCHEDULES = "torch.distributed.pipelining.schedules"
NAMES = [
    "torch._assert_async",
    f"{SCHEDULES}._Action",
    f"{SCHEDULES}._ComputationType.FORWARD",
    f"{SCHEDULES}._ComputationType.BACKWARD_INPUT",
    f"{SCHEDULES}._ComputationType.BACKWARD_WEIGHT",
    f"{SCHEDULES}.ScheduleInterleavedZeroBubble._calculate_single_rank_operations",
]


def moved(name):
    return f"torch {torch.__version__} has changed {name}. Mend parallel/torch_internals.py."


@pytest.mark.parametrize("name", NAMES)
def test_the_name_is_still_there(name):
    try:
        pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        pytest.fail(moved(name), pytrace=False)


def test_an_assertion_on_the_device_has_its_message():
    torch_internals.assert_on_device(torch.tensor(True), "fine")
    with pytest.raises(RuntimeError, match="our message"):
        torch_internals.assert_on_device(torch.tensor(False), "our message")


def test_a_shallow_copy_has_its_own_list_of_children():
    module = nn.ModuleDict({"kept": nn.ReLU(), "replaced": nn.ReLU()})
    assert "_modules" in vars(module), moved("Module._modules")
    twin = torch_internals.shallow_copy(module)
    twin.replaced = nn.Tanh()
    assert twin.kept is module.kept, moved("Module._modules")
    assert type(module.replaced) is nn.ReLU, moved("Module._modules")


def test_torch_runs_the_order_that_it_is_given(rank):
    """No schedule of torch's own would keep all the weight gradients for the end."""
    kinds = ("FORWARD", "BACKWARD_INPUT", "BACKWARD_WEIGHT")
    order, ran = [(kind, number) for kind in kinds for number in range(3)], []
    layer, row = nn.Linear(2, 2), torch.empty(1, 2, device="meta")
    layer.register_forward_hook(lambda *_: ran.append("FORWARD"))

    def after_backward():
        ran.append("BACKWARD_INPUT")
        return lambda: ran.append("BACKWARD_WEIGHT")

    group, output = groups_of(dp=4).pp, row.clone().requires_grad_()
    options = {"input_args": row, "output_args": output, "dw_builder": after_backward}
    stage = PipelineStage(layer, 0, 1, torch.device("cpu"), group=group, **options)
    schedule = torch_internals.schedule_in(lambda rank: order)([stage], 3, nn.MSELoss())
    schedule.step(torch.ones(3, 2), target=torch.ones(3, 2))
    assert ran == [kind for kind, _ in order], moved("the use of _calculate_single_rank_operations")


def test_no_other_module_of_the_toolkit_has_a_private_name_of_torch():
    home = Path(torch_internals.__file__)
    nodes = [
        node
        for file in home.parent.glob("*.py")
        if file != home
        for node in ast.walk(ast.parse(file.read_text()))
    ]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef)} | {
        node.attr
        for node in attributes
        if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
    }
    used = {node.attr for node in attributes} - ours
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [getattr(node, "module", ""), *(alias.name for alias in node.names)]
            used.update(".".join(paths).split("."))
    private = {name for name in used if name.startswith("_") and not name.endswith("__")}
    assert private == {"_attn_implementation"}  # That one is transformers'.
