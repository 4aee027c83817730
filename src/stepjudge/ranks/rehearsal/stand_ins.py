"""Putting the stand-ins into torch and into the file. Each notes that it was used."""

import ast
import builtins
import re
from collections.abc import Callable
from functools import wraps
from types import CodeType, ModuleType
from typing import Any

import torch
import torch.nn.attention
from torch.distributed.fsdp import FullyShardedDataParallel, StateDictConfig
from torch.nn.parallel import DistributedDataParallel

from stepjudge.protocol.journal import StandIn
from stepjudge.ranks.journal.writing import Journal
from stepjudge.ranks.rehearsal import flash_stand_in
from stepjudge.ranks.rehearsal.cuda_stand_in import Inert, overlay_cuda
from stepjudge.ranks.torch_internals import COMPILED_MODULE

_TEXTS = {
    r"cuda(:\d*)?": (r"cpu\1", StandIn.device),
    r"nccl|cpu:gloo,cuda:nccl|cuda:nccl,cpu:gloo": ("gloo", StandIn.backend),
    r"flash_attention_\d": ("sdpa", StandIn.attention),
}
_FLAGS = {"pin_memory": StandIn.pinning, "capturable": StandIn.capturable}


class Rehearsal(ast.NodeTransformer):
    def __init__(self, journal: Journal, device: torch.device) -> None:
        """It patches torch for good."""
        self._journal, self._device = journal, device
        self._patch_torch()
        self._patch_wrappers()

    def prepare(self, module: ModuleType, text: str) -> CodeType:
        """Compile the file with its names of devices replaced."""
        self._use(StandIn.device)
        overlay_cuda(self._journal.file, self._device, lambda: self._use(StandIn.runtime))
        own = {"__import__": self._import, "__device__": self._device_for}
        vars(module)["__builtins__"] = vars(builtins) | own
        tree = ast.fix_missing_locations(self.visit(ast.parse(text)))
        code: CodeType = compile(tree, self._journal.file, "exec", dont_inherit=True)
        return code

    def visit_Constant(self, node: ast.Constant) -> ast.Constant:
        for pattern, (replacement, stand_in) in _TEXTS.items():
            if isinstance(node.value, str) and (match := re.fullmatch(pattern, node.value)):
                self._use(stand_in)
                node.value = match.expand(replacement)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        takes_device = isinstance(node.func, ast.Attribute) and node.func.attr in ("to", "device")
        if takes_device and node.args and not isinstance(node.args[0], ast.Starred):
            node.args[0] = _as_device(node.args[0])
        for keyword in node.keywords:
            if keyword.arg == "device":
                keyword.value = _as_device(keyword.value)
            elif keyword.arg == "device_id":  # A process group's, or FSDP's.
                keyword.value = ast.Constant(None)
            elif keyword.arg in _FLAGS:
                self._use(_FLAGS[keyword.arg])
                keyword.value = ast.Constant(False)
        return node

    def _device_for(self, value: object) -> object:
        """To torch, a bare number is a GPU."""
        return self._device if type(value) is int else value

    def _use(self, stand_in: StandIn) -> None:
        self._journal["stand_ins"] |= stand_in.bit

    def _import(
        self, name: str, scope: Any = None, _: Any = None, members: Any = (), level: int = 0
    ) -> Any:
        if name.partition(".")[0] != "flash_attn":
            return __import__(name, scope, None, members, level)
        module = flash_stand_in.load(name, members)
        self._use(StandIn.cross_entropy)
        return module

    def _patch_torch(self) -> None:
        def replace(owner: Any, name: str, stand_in: StandIn, work: Callable[..., Any]) -> None:
            def noted(*arguments: Any, **options: Any) -> Any:
                self._use(stand_in)
                return work(*arguments, **options)

            setattr(owner, name, noted)

        def itself(value: Any, *_: Any, **__: Any) -> Any:
            return value

        turn_compiler_off(self._journal)
        replace(torch.Tensor, "pin_memory", StandIn.pinning, itself)
        replace(torch.Tensor, "cuda", StandIn.device, itself)
        replace(torch.Tensor, "record_stream", StandIn.runtime, lambda *_: None)
        replace(torch.nn.attention, "sdpa_kernel", StandIn.attention, Inert)
        for name in ("sdp_kernel", "enable_math_sdp", "enable_flash_sdp"):
            replace(torch.backends.cuda, name, StandIn.attention, Inert)

    def _patch_wrappers(self) -> None:
        def override(kind: Any, stand_in: StandIn, always: bool = False, **fixed: Any) -> None:
            original = kind.__init__

            @wraps(original)
            def construct(this: Any, *arguments: Any, **options: Any) -> None:
                if always or any(options.get(key) not in (None, False) for key in fixed):
                    self._use(stand_in)
                    options |= fixed
                original(this, *arguments, **options)

            kind.__init__ = construct

        override(DistributedDataParallel, StandIn.ddp, device_ids=None, output_device=None)
        override(FullyShardedDataParallel, StandIn.fsdp, True, device_id=torch.device("cpu"))
        # On the CPU, offloading would free the very tensors that it returns.
        for config in StateDictConfig.__subclasses__():
            override(config, StandIn.offload, offload_to_cpu=False)


def _as_device(value: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name("__device__", ast.Load()), [value], []), value)


def turn_compiler_off(journal: Journal) -> None:
    def uncompiled(model: Any = None, **_: Any) -> Any:
        journal["stand_ins"] |= StandIn.compiler.bit
        if isinstance(model, torch.nn.Module):
            vars(model)[COMPILED_MODULE] = model
        return uncompiled if model is None else model

    torch.compile = uncompiled
