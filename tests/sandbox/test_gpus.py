"""The judge's use of NVML, with the driver's answers stood in for. tests/gpu has the real ones."""

from types import SimpleNamespace

import pynvml
import pytest
from docker.types import HostConfig

from stepjudge.contract.errors import ConfigError, Failure, HostError, SubmissionError
from stepjudge.contract.job import Job
from stepjudge.contract.source import Source
from stepjudge.contract.verdict import Diagnostics
from stepjudge.fleet.evaluators.local import LocalHost
from stepjudge.hparams.link import Link
from stepjudge.judge.traffic import metered
from stepjudge.sandbox import gpus
from stepjudge.sandbox.base import Spec
from stepjudge.sandbox.docker import _host_config
from stepjudge.sandbox.gpus import Gpus
from tests.support import hparams, judge, submission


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


def fail_with(monkeypatch, function, error):
    def fail(*_):
        raise pynvml.NVMLError(error)

    monkeypatch.setattr(pynvml, function, fail)


@pytest.mark.parametrize(
    ("function", "error", "code", "remedy"),
    [
        ("nvmlInit", pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, "no_gpu", "Install the driver"),
        ("nvmlInit", pynvml.NVML_ERROR_UNKNOWN, "gpu_failed", "Restart the container"),
        ("nvmlDeviceGetHandleByIndex", pynvml.NVML_ERROR_UNKNOWN, "gpu_failed", "Restart"),
        ("nvmlInit", pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "gpu_failed", "the machine"),
    ],
)
def test_gpus_are_looked_for_before_any_asset_is_made(
    cards, fresh_home, monkeypatch, function, error, code, remedy
):
    fail_with(monkeypatch, function, error)
    verdict = judge(submission(), hparams(device="cuda"), sandbox="process")
    assert (verdict.error_code, remedy in verdict.error) == (code, True), verdict.error
    assert not (fresh_home / "assets").exists()


def test_a_crash_while_nvml_is_lost_is_the_hosts_fault(cards, monkeypatch):
    with pytest.raises(HostError, match="daemon-reload"), Gpus(4).watched():
        fail_with(monkeypatch, "nvmlInit", pynvml.NVML_ERROR_UNKNOWN)
        raise SubmissionError("execution_failed", "CUDA error")


def test_this_machine_takes_no_job_until_its_lost_gpus_are_back(cards, monkeypatch):
    host, job = LocalHost(), Job(Source("train.py", submission()), hparams(device="cuda"), "42")
    with monkeypatch.context() as patch:
        fail_with(patch, "nvmlInit", pynvml.NVML_ERROR_UNKNOWN)
        assert host.evaluate("1", job, lambda phase: None).error_code == "gpu_failed"
        with pytest.raises(HostError, match="Restart the container"):
            host.is_free(0)
    assert host.is_free(0)


@pytest.mark.parametrize(("link", "minors"), [("pcie", [3, 2]), ("isolated:1gbit", [2])])
def test_a_container_is_granted_its_own_device_nodes_by_name(
    cards, tmp_path, monkeypatch, link, minors
):
    """The driver makes some only on first use, and the engine refuses a missing one."""
    for name in ("ctl", "-uvm", *"0123"):
        (tmp_path / f"nvidia{name}").touch()
    monkeypatch.setattr(gpus, "_DEVICES", tmp_path)
    spec = Spec("m", tmp_path, "", [{}] * 2, (), {}, hparams().docker, Link.parse(link), Gpus(2))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lambda id: cards[3 - int(id[-1])])
    devices = HostConfig("1.41", **_host_config(spec, 1))["Devices"]
    paths = [f"{tmp_path}/nvidia{name}" for name in ("ctl", "-uvm", *minors)]
    assert devices == [
        {"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rw"} for path in paths
    ]
