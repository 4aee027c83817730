"""Four idle A100s, as NVML would describe them."""

from types import SimpleNamespace

import pynvml

from stepjudge.sandbox import gpus


def stand_in_for_nvml(monkeypatch):
    idle = {"processes": [], "used": 0, "total": 80 << 30, "kib": 7, "counters": True, "errors": 0}
    cards = [SimpleNamespace(minor=3 - index, **idle) for index in range(4)]

    def memory_errors(card, kind, counter):
        if isinstance(card.errors, Exception):
            raise card.errors
        return card.errors

    def field_values(card, fields):
        assert fields == [(138, 0xFFFFFFFF)]  # Payload sent, summed over all links.
        value = pynvml.c_nvmlFieldValue_t()
        value.nvmlReturn = 0 if card.counters else pynvml.NVML_ERROR_NOT_SUPPORTED
        value.value.ullVal = card.kib
        return [value]

    for name, answer in {
        "nvmlInit": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "580.95.05",
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(cards),
        "nvmlDeviceGetHandleByIndex": cards.__getitem__,
        "nvmlDeviceGetName": lambda card: "NVIDIA A100-SXM4-80GB",
        "nvmlDeviceGetComputeRunningProcesses": lambda card: card.processes,
        "nvmlDeviceGetMemoryInfo": lambda card, version: card,
        "nvmlDeviceGetUUID": lambda card: f"GPU-{card.minor}",
        "nvmlDeviceGetMinorNumber": lambda card: card.minor,
        "nvmlDeviceGetTotalEccErrors": memory_errors,
        "nvmlDeviceGetFieldValues": field_values,
    }.items():
        monkeypatch.setattr(pynvml, name, answer)
    monkeypatch.setattr(gpus, "IDLE_SECONDS", 0)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return cards
