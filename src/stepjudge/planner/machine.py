"""The rates that an estimate rests on. A CPU's are measured, and a GPU's are assumed."""

import os
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from stepjudge.contract.errors import ErrorCode
from stepjudge.hparams.link import Link
from stepjudge.hparams.settings import Hparams
from stepjudge.judge.session import Session
from stepjudge.protocol.messages import GpuRates, MeasureLatency, MeasureLink, Rate


class Card(NamedTuple):
    """From the data sheets: dense bf16 TFLOP/s, GiB, and GB/s in one direction."""

    tflops: float
    memory: int
    memory_rate: float
    pcie: float
    nvlink: float


CARDS = {
    "A100": Card(312, 80, 2039, 32, 300),
    "H100": Card(989, 80, 3350, 64, 450),
    "H200": Card(989, 140, 4800, 64, 450),
    "B200": Card(2250, 180, 8000, 64, 900),
}
# The shares of a data sheet's figure that are assumed to be within reach.
_MATMUL, _ATTENTION, _MEMORY_RATE, _NVLINK, _PCIE, _COPY = 0.75, 0.5, 0.8, 0.7, 0.3, 0.6
_USABLE_MEMORY = 0.93
"""The rest goes to CUDA, NCCL and the allocator's slack."""
_LAUNCH_SECONDS, _GPU_LATENCY = 10e-6, 20e-6


@dataclass(frozen=True)
class Machine:
    name: str
    tflops: float
    """One rank's peak, which is the unit of MFU."""
    memory: int
    """Bytes for one rank's tensors."""
    copy_rate: float
    """Of the handover, in bytes per second."""
    latency: float
    """Seconds for each hop of a message, however small."""
    card: Card | None = None
    cores: float = inf
    """Those that CPU ranks share. Sending takes their time too, at `copy_rate`."""

    def rate_of(self, link: Link) -> float:
        """Bytes per second."""
        if link.bits_per_second or not self.card:
            return link.bits_per_second / 8 or inf
        return 1e9 * (self.card.pcie * _PCIE if link.kind == "pcie" else self.card.nvlink * _NVLINK)

    @property
    def gpu_rates(self) -> GpuRates | None:
        if not self.card:
            return None
        peak = 1e12 * self.tflops
        return GpuRates(
            matmul=peak * _MATMUL,
            attention=peak * _ATTENTION,
            float32=peak / 16,
            memory=1e9 * self.card.memory_rate * _MEMORY_RATE,
            launch_seconds=_LAUNCH_SECONDS,
        )


def cpu(session: Session, name: str, hparams: Hparams, tflops: float) -> Machine:
    """The ranks measure their own messages, on a link that is faster than they are."""
    rate, latency = inf, 0.0
    if hops := hparams.ranks - 1:
        rate = session.ask_all(MeasureLink(), Rate)[0].per_second
        latency = 1 / session.ask_all(MeasureLatency(), Rate)[0].per_second / hops
    memory = hparams.docker.memory_limit // hparams.ranks
    return Machine(name, tflops, memory, rate, latency, cores=len(os.sched_getaffinity(0)))


def gpu(hparams: Hparams, name: str | None) -> Machine:
    """Without a name, it is the first card that fits the benchmark's peak, if that names one."""
    peak = hparams.mfu.gpu_peak_tflops
    name = name or next((n for n, card in CARDS.items() if peak in (None, card.tflops)), None)
    if (card := CARDS.get(name := (name or "").upper())) is None:
        raise ErrorCode.invalid_option(f"Name the card with --gpu: one of {', '.join(CARDS)}.")
    memory = round(_USABLE_MEMORY * card.memory * 2**30)
    return Machine(name, card.tflops, memory, 1e9 * card.pcie * _COPY, _GPU_LATENCY, card)
