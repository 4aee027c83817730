"""Tensors of any size, whose numbers are never computed.

They are plain CPU tensors in memory that nothing writes to, and which the kernel therefore never
provides. So DDP's C++, FSDP and pipelines take them, which they don't take torch's FakeTensor.
"""

import time
from typing import Any

import torch
from torch import Tensor

from stepjudge.benchmark.torch_internals import TorchDispatchMode
from stepjudge.protocol.messages import GpuRates
from stepjudge.ranks import torch_internals as internals
from stepjudge.ranks.dry_run.kernels import Kernel, is_fake, study
from stepjudge.ranks.dry_run.memory import LiveBytes

_PLAIN = (Tensor, torch.nn.Parameter)
_COMPARISONS = (torch.ops.aten.equal, torch.ops.aten.allclose)


class FakeTensors(TorchDispatchMode):
    """It counts what the operators would do, and keeps the time that they would take."""

    def __init__(self, memory: LiveBytes, gpu: GpuRates | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops = self.traffic = 0
        self._memory, self._gpu = memory, gpu
        self._kernels: dict[Any, Kernel] = {}
        self._is_free: dict[Any, bool] = {}
        self._seconds = self._own_seconds = self._toll = 0.0
        self._last_reading = 0
        self._stopped_at: float | None = None
        if not gpu:
            self._toll = self._measure_toll()

    def now(self) -> int:
        """Nanoseconds of this rank's own work. A CPU also pays for Python.

        Each reading is above the last, since a replay takes the order of the calls from them.
        """
        python = 0 if self._gpu else (self._stopped_at or time.thread_time()) - self._own_seconds
        self._last_reading = max(self._last_reading + 1, round(1e9 * (self._seconds + python)))
        return self._last_reading

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: tuple[Any, ...] = (), options: Any = None
    ) -> Any:
        options = options or {}
        if internals.is_finding_shapes():
            return operator(*arguments, **options)
        if any(kind not in _PLAIN for kind in types):
            return NotImplemented  # DTensor turns it into local operators, which come back here.
        if operator.namespace == internals.FUNCTIONAL:
            with self:  # It copies its input before it sends it.
                keys = internals.from_hooks_down(operator)
                return operator.redispatch(keys, *arguments, **options)
        self._stopped_at = start = time.thread_time()  # The journal reads the clock in here.
        if (free := self._is_free.get(operator)) is None:
            free = self._is_free[operator] = _computes_nothing(operator)
        result = (
            operator(*arguments, **options) if free else self._run(operator, arguments, options)
        )
        if not operator.is_view:
            for value in result if isinstance(result, tuple | list) else (result,):
                if isinstance(value, Tensor) and value.is_cpu and value.layout == torch.strided:
                    self._memory.note(value.untyped_storage())
        self._own_seconds += time.thread_time() - start + self._toll
        self._stopped_at = None
        return result

    def _run(self, operator: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        given, structure = internals.flatten((arguments, options))
        tensors = [value for value in given if isinstance(value, Tensor)]
        on_meta = options.get("device") == torch.device("meta")
        if on_meta or not all(t.is_cpu and t.layout == torch.strided for t in tensors):
            return operator(*arguments, **options)
        # A file's checks of its numbers pass.
        if operator.overloadpacket in _COMPARISONS and tensors[0].is_floating_point():
            return tensors[0].shape == tensors[1].shape
        if operator.overloadpacket.__name__ == internals.ASSERTION:
            return None
        key = (operator, *(_likeness(value, exact=not tensors) for value in given))
        if (kernel := self._kernels.get(key)) is None:
            kernel = self._kernels[key] = study(operator, given, structure, self._gpu)
        self.flops += kernel.flops
        self.traffic += kernel.traffic
        self._seconds += kernel.seconds
        if kernel.results is None:
            start = time.thread_time()
            result = operator(*arguments, **options)
            self._seconds += 0 if self._gpu else time.thread_time() - start
            return result
        results = [given[each] if type(each) is int else _posing(each) for each in kernel.results]
        if operator.overloadpacket is torch.ops.aten.topk:  # A router spreads its tokens evenly.
            choices = results[1].view(-1)
            torch.arange(len(choices), out=choices).remainder_(given[0].size(-1))
        return internals.unflatten(results, kernel.structure)

    def _measure_toll(self) -> float:
        """What it costs an operator to come here, beyond what `_own_seconds` sees."""
        tensor, count = torch.empty(1), 2000

        def loop() -> int:
            start = self.now()
            for _ in range(count):
                tensor.view(1)
            return self.now() - start

        with self:
            inside = min(loop(), loop())
        return max(0, inside - loop()) / count / 1e9


def _computes_nothing(operator: Any) -> bool:
    name = operator.overloadpacket.__name__
    rearranges = operator.is_view or torch.Tag.inplace_view in operator.tags
    foreign = operator.namespace in ("c10d", "profiler")
    return bool(rearranges or foreign or "empty" in name or name in internals.UNMARKED_VIEWS)


def _likeness(value: Any, exact: bool) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    return float if type(value) is float and not exact else value


def _posing(twin: Tensor | None) -> Any:
    if twin is None:
        return None
    tensor = torch.empty_strided(twin.shape, twin.stride(), dtype=twin.dtype)
    return tensor if is_fake(tensor) else tensor.fill_(tensor.is_floating_point())
