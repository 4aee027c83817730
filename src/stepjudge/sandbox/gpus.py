"""The host's GPUs, as NVML shows them from outside the sandbox."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepjudge.contract.errors import ErrorCode, Failure, SubmissionError
from stepjudge.hparams.settings import Hparams

IDLE_SECONDS = 30.0
_IDLE_BYTES = 1 << 30
_ALL_LINKS = 0xFFFFFFFF
_DEVICES = Path("/dev")


class NoReading(Exception):
    """NVML can't answer here. The message says why."""


@dataclass(frozen=True)
class Gpus:
    count: int
    ids: tuple[str, ...] = ()
    """Indices or UUIDs. Without them, the first `count`."""

    @classmethod
    def of(cls, hparams: Hparams) -> "Gpus | None":
        if hparams.device != "cuda":
            return None
        count = 1 if hparams.docker.share_gpu else hparams.ranks
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
        ids = hparams.docker.gpu_ids or tuple(visible)
        if 0 < len(ids) < count:
            message = f"This benchmark needs {count} GPUs, and is given only {', '.join(ids)}."
            raise ErrorCode.no_gpu(message)
        return cls(count, ids[:count])

    def of_rank(self, rank: int) -> "Gpus":
        return Gpus(1, (list(self.minors())[rank % self.count],))

    def selected(self) -> list[str]:
        return list(self.ids) or [str(index) for index in range(self.count)]

    def names(self) -> list[str]:
        with self._handles() as (nvml, handles):
            return [nvml.nvmlDeviceGetName(handle) for handle in handles.values()]

    def minors(self) -> dict[str, int]:
        """The N of each one's /dev/nvidiaN, by its UUID."""
        with self._handles() as (nvml, handles):
            return {
                nvml.nvmlDeviceGetUUID(handle): nvml.nvmlDeviceGetMinorNumber(handle)
                for handle in handles.values()
            }

    def device_nodes(self) -> list[Path]:
        """Their own and the driver's, as far as they exist. A sandbox needs no others."""
        if not (_DEVICES / "nvidiactl").exists():  # WSL has none, and no minor numbers either.
            return []
        cards = [f"nvidia{minor}" for minor in self.minors().values()]
        names = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", *cards)
        return [_DEVICES / name for name in names if (_DEVICES / name).exists()]

    def memory(self) -> int:
        """Bytes, of the smallest."""
        with self._handles() as (nvml, handles):
            found = (nvml.nvmlDeviceGetMemoryInfo(h, nvml.nvmlMemory_v2) for h in handles.values())
            return int(min(memory.total for memory in found))

    def memory_errors(self) -> int:
        """Uncorrected ECC errors since the driver was loaded."""
        with self._handles() as (nvml, handles), suppress(nvml.NVMLError_NotSupported):
            kind = (nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC)
            return sum(nvml.nvmlDeviceGetTotalEccErrors(h, *kind) for h in handles.values())
        return 0

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Start only on idle GPUs. If one breaks, the failure that follows is not the file's."""
        try:
            self._wait_until_idle()
            errors = self.memory_errors()
        except NoReading as reason:
            raise _absent(reason) from None
        try:
            yield
        except SubmissionError:
            with suppress(NoReading):
                if self.memory_errors() > errors:
                    raise ErrorCode.gpu_failed("A GPU's memory failed in mid-run.") from None
            raise

    def busy(self) -> list[str]:
        """Memory counts too, since a container doesn't see other containers' processes."""
        with self._handles() as (nvml, handles):
            found = []
            for name, handle in handles.items():
                processes = len(nvml.nvmlDeviceGetComputeRunningProcesses(handle))
                used = nvml.nvmlDeviceGetMemoryInfo(handle, nvml.nvmlMemory_v2).used
                if processes or used > _IDLE_BYTES:
                    found.append(
                        f"GPU {name} has {processes} processes and {used >> 20} MiB in use"
                    )
            return found

    def _wait_until_idle(self) -> None:
        """The driver takes a moment to release what the last run held."""
        deadline = time.monotonic() + IDLE_SECONDS
        while busy := self.busy():
            if time.monotonic() >= deadline:
                raise ErrorCode.gpu_busy(f"A timed run needs idle GPUs: {'; '.join(busy)}.")
            time.sleep(0.5)

    def nvlink_bytes(self) -> int:
        """Payload sent over NVLink so far, by all of them."""
        with self._handles() as (nvml, handles):
            field = [(nvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, _ALL_LINKS)]
            values = [nvml.nvmlDeviceGetFieldValues(h, field)[0] for h in handles.values()]
            if any(value.nvmlReturn != nvml.NVML_SUCCESS for value in values):
                raise NoReading("these GPUs have no NVLink byte counters")
            return 1024 * sum(int(value.value.ullVal) for value in values)

    @contextmanager
    def _handles(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        with _nvml() as nvml:
            with _within_reach(nvml):
                handles = {name: _handle(nvml, name) for name in self.selected()}
            yield nvml, handles


def require_gpus(hparams: Hparams) -> None:
    """Raise unless the benchmark's GPUs are there. They may be busy."""
    try:
        if gpus := Gpus.of(hparams):
            gpus.names()
    except NoReading as reason:
        raise _absent(reason) from None


def driver_version() -> str:
    with _nvml() as nvml:
        return str(nvml.nvmlSystemGetDriverVersion())


@contextmanager
def _nvml() -> Iterator[Any]:
    import pynvml as nvml

    try:
        with _within_reach(nvml):
            nvml.nvmlInit()
        try:
            yield nvml
        finally:
            nvml.nvmlShutdown()
    except nvml.NVMLError_GpuIsLost:
        raise ErrorCode.gpu_failed("A GPU has fallen off the bus. Reset it.") from None
    except nvml.NVMLError as error:
        raise NoReading(f"NVML says: {error}") from None


@contextmanager
def _within_reach(nvml: Any) -> Iterator[None]:
    """A driver that is installed, and has stopped answering, is the host's fault."""
    try:
        yield
    except nvml.NVMLError_Unknown:
        raise ErrorCode.gpu_failed(
            "NVML has lost the GPUs, as a container can after `systemctl daemon-reload`. Restart "
            "the container that stepjudge runs in, or else the machine. To prevent it, start the "
            "container with a --device for each /dev/nvidia* node."
        ) from None
    except nvml.NVMLError_LibRmVersionMismatch:
        raise ErrorCode.gpu_failed(
            "NVIDIA's driver was upgraded, and the old one is still loaded. Restart the machine."
        ) from None


def _handle(nvml: Any, name: str) -> Any:
    if not name.isdigit():
        return nvml.nvmlDeviceGetHandleByUUID(name)
    if int(name) >= (count := nvml.nvmlDeviceGetCount()):
        raise ErrorCode.no_gpu(
            f"There is no GPU {name}: this host has {count}. Use --num-gpus, or --hparams cpu."
        )
    return nvml.nvmlDeviceGetHandleByIndex(int(name))


def _absent(reason: NoReading) -> Failure:
    return ErrorCode.no_gpu(
        f"This benchmark needs NVIDIA GPUs, and {reason}. Install the driver, or use --hparams cpu."
    )
