"""Noting each module's input and output, their gradients, and the weights and theirs."""

import mmap
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from stepjudge.protocol.messages import Layout, Trace
from stepjudge.protocol.trace import HEADER, Flow, Header, Kind
from stepjudge.ranks.explain import sketches
from stepjudge.ranks.explain.names import Names

_INPUTS = ("hidden_states", "input", "input_ids", "x")


@contextmanager
def tracing(buffer: int, layout: Layout, command: Trace, model: nn.Module | None) -> Iterator[None]:
    """Without a `model`, the first module to be called is taken for it.

    A module's own hooks count as its work, so this stands outside them all, in `__call__`.
    """
    tracer, call = _Tracer(buffer, layout, command), nn.Module.__call__
    if model is not None:
        tracer.adopt(model)

    def traced(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return tracer.call(module, partial(call, module), args, kwargs)

    nn.Module.__call__ = traced  # type: ignore[method-assign]
    try:
        # A compiled graph calls no modules.
        with (
            torch.compiler.set_stance("force_eager"),
            register_optimizer_step_pre_hook(tracer.step),
        ):
            yield
    finally:
        nn.Module.__call__ = call  # type: ignore[method-assign]


class _Tracer:
    _names: Names | None = None

    def __init__(self, buffer: int, layout: Layout, command: Trace) -> None:
        self._memory, self._end, self._lock = mmap.mmap(buffer, command.size), 0, threading.Lock()
        self._inside_layers = command.inside_layers
        self._weights: dict[str, list[tuple[str, int, tuple[int, ...]]]] = {}
        for number, weight in enumerate(layout.weights):
            for name in weight.names:
                owner, _, attribute = name.rpartition(".")
                self._weights.setdefault(owner, []).append((attribute, number, weight.shape))
        self._numbers: dict[str, int] = {}
        self._owners: dict[nn.Module, str] = {}
        self._open: list[str] = []
        self._last_sample: dict[int, bytes] = {}

    def adopt(self, model: nn.Module) -> None:
        self._names = Names(model)
        traced = self._names.traced(self._inside_layers)
        self._numbers = {name: number for number, name in enumerate(traced)}
        self._owners = {m: name for name, m in model.named_modules() if name in self._weights}
        self._write(Kind.names, 0, "\n".join(traced).encode())

    def call(
        self,
        module: nn.Module,
        run: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        if self._names is None:
            self.adopt(module)
        name = self._names.of(module) if self._names else None
        # A wrapper has the name of what it wraps, and speaks for both.
        if name not in self._numbers or name in self._open:
            self._note_weights(module, name)
            return run(*args, **kwargs)
        assert name is not None
        if not self._open:
            self._write(Kind.call, self._numbers[name], b"")
            if _usable(positions := kwargs.get("position_ids")) and positions.dim() == 2:
                self._write(Kind.positions, 0, positions[0].float().cpu().numpy().tobytes())
        self._note_weights(module, name)
        given = None
        if args:
            args = (given := self._tap(Kind.input, name, module, args[0]), *args[1:])
        elif key := next((key for key in _INPUTS if key in kwargs), None):
            given = kwargs[key] = self._tap(Kind.input, name, module, kwargs[key])
        self._open.append(name)
        try:
            output = run(*args, **kwargs)
        finally:
            self._open.pop()
        if type(output) is tuple and output:
            return self._tap(Kind.output, name, module, output[0], given), *output[1:]
        return self._tap(Kind.output, name, module, output, given)

    def step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        """A gradient that this optimizer doesn't use may be one that was never reduced."""
        used = {id(p) for group in optimizer.param_groups for p in group["params"]}
        for number, weight in (pair for own in self._owners.items() for pair in self._held(*own)):
            if id(weight) in used and weight.grad is not None and not weight.grad.is_sparse:
                self._write(Kind.gradient, number, sketches.sample(weight.grad).tobytes())
            elif isinstance(weight, nn.Parameter) and not weight.requires_grad:
                self._write(Kind.gradient, number, b"")

    def _held(self, module: nn.Module, name: str) -> Iterator[tuple[int, Tensor]]:
        """A weight that a file has cut up by hand, or emptied, can't be compared."""
        for attribute, number, shape in self._weights.get(name, []):
            weight = getattr(module, attribute, None)
            if _usable(weight) and weight.shape == shape:
                yield number, weight

    def _note_weights(self, module: nn.Module, name: str | None) -> None:
        if name is None or name not in self._weights:
            return
        self._owners[module] = name
        for number, weight in self._held(module, name):
            # FSDP1 leaves views of a freed buffer in a module until that is gathered again.
            if type(weight) in (Tensor, nn.Parameter) and not weight.untyped_storage().size():
                continue
            values = sketches.sample(weight).tobytes()
            self._write(Kind.weight, number, values * (values != self._last_sample.get(number)))
            self._last_sample[number] = values

    def _tap(self, kind: Kind, name: str, module: nn.Module, tensor: Any, given: Any = None) -> Any:
        """Note a tensor, and return what to use in its place so that its gradient is noted too."""
        if not _usable(tensor) or not 2 <= tensor.dim() <= 2 + tensor.is_floating_point():
            return tensor
        whole = sketches.assembler(tensor, module, weight_dim=int(kind is Kind.input))
        seen = whole(tensor.detach())
        values, width = sketches.sketch(seen), seen.size(-1) * seen.is_floating_point()
        rows = len(seen) if seen.dim() == 2 + bool(width) else 1
        awaited = tensor.requires_grad and torch.is_grad_enabled()
        if rows == 1 and isinstance(given, Tensor) and given.dim() == 3 and not awaited:
            # A rotary embedding gives one row for all.
            rows = len(given) if given.size(1) == len(values) else 1
            values = np.tile(values, (rows, 1))
        data = values.tobytes() + bytes(values.nbytes * awaited)
        flow = Flow.awaited if awaited else Flow.not_needed
        start = self._write(kind, self._numbers[name], data, flow, rows, width)
        if not awaited:
            return tensor
        note = partial(self._note_gradient, start, whole)
        return _Tap.apply(tensor, note)  # type: ignore[no-untyped-call]

    def _note_gradient(
        self, start: int | None, whole: Callable[[Tensor], Tensor], gradient: Tensor
    ) -> None:
        values = sketches.sketch(whole(gradient))
        if start is not None:
            header = Header._make(HEADER.unpack_from(self._memory, start))
            HEADER.pack_into(self._memory, start, *header._replace(flow=Flow.arrived))
            offset = start + HEADER.size + values.nbytes
            np.ndarray(values.shape, np.float32, self._memory, offset)[:] += values

    def _write(
        self, kind: Kind, subject: int, data: bytes, flow: int = 0, rows: int = 0, width: int = 0
    ) -> int | None:
        """Where the record starts, if there was room for it."""
        data += b"\n" * (-len(data) % 4)
        record = HEADER.pack(*Header(flow, kind, subject, len(data), rows, width)) + data
        with self._lock:
            start = self._end
            if start + len(record) + HEADER.size > len(self._memory):
                if start < len(self._memory):
                    HEADER.pack_into(self._memory, start, *Header(0, Kind.full, 0, 0))
                self._end = len(self._memory)
                return None
            self._end += len(record)
        self._memory[start : start + len(record)] = record
        return start


class _Tap(torch.autograd.Function):
    """A hook on the tensor itself would also see what its other users and other hooks add."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, note: Callable[[Tensor], None]) -> Tensor:
        ctx.note = note
        return tensor.clone()  # Autograd would forbid changing a view in place.

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        ctx.note(gradient)
        return gradient, None


def _usable(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.numel() > 0 and not value.is_meta
