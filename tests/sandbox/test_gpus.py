"""The judge's use of NVML, with the driver's answers stood in for. tests/gpu has the real ones."""

from types import SimpleNamespace

import pynvml
import pytest

from stepjudge.contract.errors import ConfigError, Failure, SubmissionError
from stepjudge.contract.verdict import Diagnostics
from stepjudge.hparams.link import Link
from stepjudge.judge.doctor import examine
from stepjudge.judge.traffic import metered
from stepjudge.sandbox import gpus
from stepjudge.sandbox.gpus import Gpus
from tests.support import hparams, judge, submission


@pytest.fixture
def cards(monkeypatch):
    idle = {"processes": [], "used": 0, "kib": 7, "counters": True, "errors": 0}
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


@pytest.mark.parametrize("load", [{"processes": [object()]}, {"used": 20 << 30}])
def test_a_busy_gpu_is_the_hosts_fault(cards, load):
    vars(cards[2]).update(load)
    verdict = judge(submission(), hparams(device="cuda"))
    assert (verdict.error_code, verdict.exit_code) == ("gpu_busy", 3)
    assert "GPU 2" in verdict.error
    assert not Gpus(2, ("0", "3")).busy()


@pytest.mark.parametrize(
    ("link", "kib", "flagged"),
    [("pcie", 10**6, True), ("pcie", 1, False), ("unthrottled", 10**6, False)],
)
def test_nvlink_traffic_flags_a_throttled_run(cards, link, kib, flagged):
    spec = SimpleNamespace(gpus=Gpus(4), link=Link.parse(link))
    notes = Diagnostics()
    with metered(SimpleNamespace(spec=spec, port_bytes=list), notes):
        cards[1].kib += kib
    assert notes.communication["nvlink_bytes"] == 1024 * kib
    assert bool(notes.flags) == flagged


@pytest.mark.parametrize(
    ("errors", "code"),
    [
        (0, "execution_failed"),
        (pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED), "execution_failed"),
        (1, "gpu_failed"),
        (pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST), "gpu_failed"),
    ],
)
def test_a_crash_is_the_hosts_fault_only_if_a_gpu_broke(cards, errors, code):
    with pytest.raises(Failure) as caught, Gpus(4).watched():
        cards[1].errors = errors
        raise SubmissionError("execution_failed", "CUDA error")
    assert caught.value.code == code


def test_gpus_that_torch_cannot_see_are_the_operators_fault(cards):
    verdict = judge(submission(), hparams(device="cuda"))
    assert (verdict.error_code, verdict.exit_code) == ("no_gpu", 2)
    assert "sees 0" in verdict.error


def test_missing_counters_are_stated(cards):
    cards[3].counters = False
    spec = SimpleNamespace(gpus=Gpus(4), link=Link("pcie"))
    notes = Diagnostics()
    with metered(SimpleNamespace(spec=spec, port_bytes=list), notes):
        pass
    assert notes.communication["nvlink_bytes"] is None
    assert notes.notices == [
        "NVLink traffic was not measured: these GPUs have no NVLink byte counters."
    ]


def test_gpus_are_chosen_by_id_by_the_environment_or_by_count(cards, monkeypatch):
    def chosen(**docker):
        return Gpus.of(hparams(device="cuda", docker={"num_gpus": 2} | docker))

    assert Gpus.of(hparams()) is None
    assert chosen() == Gpus(2)
    assert chosen(share_gpu=True) == Gpus(1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1,2")
    assert chosen() == Gpus(2, ("3", "1"))
    assert chosen(gpu_ids=[0, "GPU-ab"]) == Gpus(2, ("0", "GPU-ab"))
    with pytest.raises(ConfigError, match="needs 2 GPUs"):
        chosen(gpu_ids=[0])


def test_the_doctor_gives_each_trouble_its_remedy(cards, home):
    def findings(**changes):
        return {f.part: f for f in examine(hparams(device="cuda", **changes), home)}

    healthy = findings(benchmark_sequence_length=17)
    assert (healthy["GPUs"].state, healthy["NVLink counters"].state) == ("ok", "ok")
    assert "Install and start one" in healthy["Docker engine"].detail
    assert "stepjudge setup" in healthy["assets"].detail
    assert "bubblewrap" in healthy["sandbox"].detail
    wrong = findings(mfu={"gpu_peak_tflops": 989.0})["GPUs"]
    assert wrong.state == "problem"
    assert "312" in wrong.detail
    cards[0].used = 50 << 30
    assert "nvidia-smi" in findings()["GPUs"].detail
