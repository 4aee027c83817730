"""What only the docker sandbox has. The promises that it shares are in test_conformance.py."""

import json
import os
import re
import signal
import socket
import subprocess
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import pytest

from stepjudge.contract.errors import HostError
from stepjudge.hparams.link import Link
from stepjudge.sandbox import engine as engine_module
from stepjudge.sandbox import image
from stepjudge.sandbox.base import Spec
from stepjudge.sandbox.choose import choose_sandbox
from stepjudge.sandbox.docker import OWNER, RUN, DockerSandbox
from stepjudge.sandbox.folders import owner_id
from stepjudge.sandbox.gpus import Gpus
from stepjudge.static_check.strategy import Strategy
from tests.support import (
    ROOT,
    STARTERS,
    STEPJUDGE,
    cli,
    failed_checks,
    hparams,
    judge,
    submission,
    wait_for,
)

ONE_RANK = {"docker": {"num_gpus": 1}}
STUCK = submission(top="import time\ntime.sleep(600)")


def ours(engine, home):
    return engine.containers(all=True, filters={"label": f"{OWNER}={owner_id(home)}"})


def running(engine, home):
    return [container["Id"] for container in ours(engine, home) if container["State"] == "running"]


def container_where(engine, home, script):
    """The one in which a script comes to print something. The reference's may be there too."""

    def prints(container):
        return engine.exec_start(engine.exec_create(container, ["sh", "-c", script]))

    return wait_for(lambda: next(filter(prints, running(engine, home)), None))


@pytest.mark.slow
@pytest.mark.parametrize("faulty", [False, True], ids=["honest", "half the rows"])
def test_verdicts_are_the_same_as_under_bubblewrap(engine, home, faulty):
    text = (STARTERS / "train_pp.py").read_text()
    halved = "next(data_iterator).to(device)[4:].repeat(2, 1)"
    text = text.replace("next(data_iterator).to(device)", halved) if faulty else text
    benchmark = hparams(link="shaped:200mbit")
    inside, beside = (judge(text, benchmark, sandbox=name) for name in ("auto", "bubblewrap"))
    assert inside.error_code == beside.error_code == ("weight_mismatch" if faulty else None)
    assert failed_checks(inside) == failed_checks(beside)
    for a, b in zip(inside.diagnostics.checks, beside.diagnostics.checks, strict=True):
        assert a.value == pytest.approx(b.value, rel=0.01, abs=b.limit / 10)
    assert (inside.diagnostics.sandbox, inside.diagnostics.link) == ("docker", "shaped:200mbit")
    tag, identity = inside.diagnostics.image.split("@")
    assert engine.inspect_image(tag)["Id"] == identity
    assert not ours(engine, home)


@pytest.mark.slow
def test_compiled_kernels_load_from_the_scratch_folder(engine):
    top = "assert torch.compile(lambda x: x.sin() + 1)(torch.zeros(8)).sum() == 8"
    verdict = judge(submission(top=top), hparams(**ONE_RANK), sandbox="docker")
    assert verdict.success, verdict.error


@pytest.mark.slow
def test_a_killed_judges_container_is_swept_and_nobody_elses(engine, home, tmp_path):
    # It stops the launcher, which would otherwise notice that the judge has gone.
    top = "import os, time\ngetattr(os, 'ki' + 'll')(os.getppid(), 19)\ntime.sleep(600)"
    (tmp_path / "train.py").write_text(submission(top=top))
    identity = DockerSandbox("cpu").image().split("@")[1]
    offline = engine.create_host_config(network_mode="none")
    others = [
        engine.create_container(identity, ["sleep", "600"], labels=labels, host_config=offline)[
            "Id"
        ]
        for labels in ({}, {OWNER: "another judge", RUN: "gone"})
    ]
    try:
        for other in others:
            engine.start(other)
        options = ["--hparams", "tiny", "--num-gpus", "1", "--sandbox", "docker"]
        with subprocess.Popen([*STEPJUDGE, "run", tmp_path / "train.py", *options]) as process:
            try:
                stopped = container_where(engine, home, "grep -rs ^State:.T /proc/[0-9]*/status")
            finally:
                process.send_signal(signal.SIGKILL)
        wait_for(lambda: running(engine, home) == [stopped], 30)  # A spare ends by itself.
        judge(submission(before="1 / 0"), hparams(**ONE_RANK), sandbox="docker")
        assert not ours(engine, home)
        assert all(engine.inspect_container(other)["State"]["Running"] for other in others)
    finally:
        for other in others:
            engine.remove_container(other, force=True)


@pytest.mark.slow
def test_a_container_that_is_killed_from_outside_is_the_hosts_fault(engine, home):
    warming = threading.Event()
    announce = lambda phase: phase == "warm-up" and warming.set()  # noqa: E731
    with ThreadPoolExecutor() as pool:
        benchmark = hparams(**ONE_RANK, eval_timeout=60)
        run = pool.submit(judge, STUCK, benchmark, sandbox="docker", on_phase=announce)
        assert warming.wait(120)
        engine.kill(container_where(engine, home, "find /tmp -name train.py"))
    assert (run.result().error_code, run.result().exit_code) == ("docker_failed", 3)
    assert not ours(engine, home)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpus", "count", "ids"), [(Gpus(4), 4, []), (Gpus(2, ("3", "GPU-a")), 0, ["3", "GPU-a"])]
)
def test_what_the_engine_is_asked_for(engine, tmp_path, monkeypatch, gpus, count, ids):
    """The real engine records the container. Only its start, which needs GPUs, is held back."""
    monkeypatch.setenv("HF_TOKEN", "a-secret-token")
    monkeypatch.setattr(Gpus, "minors", lambda gpus: {})
    sandbox = DockerSandbox("cpu")
    created = []
    monkeypatch.setattr(sandbox.engine.api, "start", created.append)
    resources = hparams(docker={"memory_limit": "320g", "shm_size": "64g"}).docker
    spec = Spec("m", tmp_path, "owner", [{}], (), {}, resources, Link("pcie"), gpus)
    box = sandbox.start(spec)
    try:
        record = engine.inspect_container(created[0])
    finally:
        box.destroy()
    host = record["HostConfig"]
    (request,) = host["DeviceRequests"]
    assert (request["Count"], request["DeviceIDs"] or []) == (count, ids)
    assert request["Capabilities"] == [["gpu"]]
    expected = {
        "Privileged": False,
        "IpcMode": "private",
        "PidMode": "",
        "NetworkMode": "none",
        "CapAdd": None,
        "CapDrop": ["ALL"],
        "SecurityOpt": ["no-new-privileges"],
        "ReadonlyRootfs": True,
        "Init": True,
        "Memory": 320 << 30,
        "ShmSize": 64 << 30,
        "PidsLimit": 4096,
        "LogConfig": {"Type": "none", "Config": {}},
    }
    assert {key: host[key] for key in expected} == expected
    environment = dict(entry.split("=", 1) for entry in record["Config"]["Env"])
    assert {name: value for name, value in environment.items() if name.startswith("NCCL_")} == {
        "NCCL_P2P_DISABLE": "1",
        "NCCL_NVLS_ENABLE": "0",
        "NCCL_IB_DISABLE": "1",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_SHM_USE_CUDA_MEMCPY": "0",
        "NCCL_MAX_NCHANNELS": "1",
        "NCCL_MIN_NCHANNELS": "1",
        "NCCL_MIN_P2P_NCHANNELS": "1",
        "NCCL_MIN_CTAS": "1",
        "NCCL_MAX_CTAS": "1",
    }
    assert "a-secret-token" not in json.dumps(record)


@pytest.mark.slow
def test_on_an_isolated_link_each_container_is_given_exactly_one_gpu(engine, tmp_path, monkeypatch):
    """Only the start of a container that asks for a GPU is held back, and NVML stood in for."""
    uuids = ["GPU-a", "GPU-b", "GPU-c"]
    monkeypatch.setattr(Gpus, "minors", lambda gpus: dict.fromkeys(uuids, 0))
    sandbox, link = DockerSandbox("cpu"), Link.parse("isolated:10gbit")
    records = []

    def refuse_wiring(container):
        records.append(engine.inspect_container(container))
        if not records[-1]["HostConfig"]["DeviceRequests"]:
            raise RuntimeError("held back")

    monkeypatch.setattr(sandbox.engine.api, "start", refuse_wiring)
    with pytest.raises(HostError, match="held back"):
        sandbox.start(
            Spec("m", tmp_path, "owner", [{}] * 3, (), {}, hparams().docker, link, Gpus(3))
        )
    *ranks, switch = records
    for record, uuid in zip(ranks, uuids, strict=True):
        host = record["HostConfig"]
        assert [(r["Count"], r["DeviceIDs"]) for r in host["DeviceRequests"]] == [(0, [uuid])]
        assert (host["NetworkMode"], host["PidMode"], host["CapAdd"]) == ("none", "", None)
        wanted = ["SOCKET_IFNAME=eth0", "P2P_DISABLE=1", "SHM_DISABLE=1", "SOCKET_NTHREADS=2"]
        assert {f"NCCL_{setting}" for setting in wanted} <= set(record["Config"]["Env"])
    assert "NVIDIA_VISIBLE_DEVICES=void" in switch["Config"]["Env"]
    assert not engine.containers(all=True, filters={"label": f"{RUN}={tmp_path.name}"})


@pytest.mark.slow
def test_a_stale_or_missing_image_is_noticed_and_nothing_is_pulled(engine, monkeypatch, tmp_path):
    before = engine.images()
    with pytest.raises(HostError, match="cuda image has not been built"):
        choose_sandbox("docker", "cuda", print)
    files = image.context_files()
    edited = tmp_path / "edited.py"
    edited.write_text(files["stepjudge/ranks/runner.py"].read_text() + "\n")
    monkeypatch.setattr(
        image, "context_files", lambda: files | {"stepjudge/ranks/runner.py": edited}
    )
    notices = []
    assert choose_sandbox("auto", "cpu", notices.append).name == "bubblewrap"
    assert "stale" in notices[0]
    assert "stepjudge build" in notices[0]
    assert engine.images() == before


@pytest.mark.slow
def test_the_doctor_finds_the_engine_and_the_image(engine):
    done = cli("doctor", "--json")
    found = {finding["part"]: finding for finding in json.loads(done.stdout)["findings"]}
    assert done.returncode == 0
    assert {
        found[part]["state"] for part in ("Docker engine", "image", "link shaping", "isolated link")
    } == {"ok"}
    assert "docker" in found["sandbox"]["detail"]


def test_the_build_context_is_code_and_nothing_else():
    context = BytesIO()
    image._pack(context, image.context_files())
    with tarfile.open(fileobj=context) as archive:
        names = {member.name for member in archive if member.isfile()}
    assert {name for name in names if not name.endswith(".py")} == {
        "Dockerfile",
        "requirements.txt",
    }
    assert {"stepjudge/ranks/__main__.py", "stepjudge/parallel/__init__.py"} <= names
    assert not any("judge/" in name.removeprefix("stepjudge/") for name in names)


def test_the_image_pins_the_versions_that_the_tests_use():
    lines = (ROOT / "environments/requirements.txt").read_text().splitlines()
    pins = {line for line in lines if "==" in line}
    assert len(pins) == 2
    assert pins <= set((ROOT / "constraints.txt").read_text().splitlines())


def test_the_pinned_torch_is_one_that_flash_attn_compiles_on():
    assert "flash-attn==2.8.3" in (ROOT / "environments/Dockerfile").read_text()
    pin = re.search(r"torch==2\.(\d+)", (ROOT / "environments/requirements.txt").read_text())
    assert int(pin[1]) < 14


def test_only_flash_attn_needs_another_base_and_it_is_told_its_architectures():
    cpu, cuda = (image.build_arguments(device, None, None) for device in ("cpu", "cuda"))
    assert cuda == cpu | {"DEVICE": "cuda"}
    flash = image.build_arguments("cuda", None, "80,90")
    assert "-devel-" in flash["BASE"]
    assert flash["FLASH_ATTN_CUDA_ARCHS"] == "80;90"
    declared = re.findall(r"^ARG (\w+)", (ROOT / "environments/Dockerfile").read_text(), re.M)
    assert set(declared) == set(flash)


@pytest.mark.parametrize(
    ("device", "architectures"), [("cpu", "90"), ("cuda", "9.0"), ("cuda", "")]
)
def test_a_flash_attn_that_could_not_run_is_refused_before_the_build(device, architectures):
    done = cli("build", "--device", device, "--flash-attn", architectures)
    assert done.returncode == 2
    assert "invalid_option: --flash-attn" in done.stderr


@pytest.fixture
def dead_socket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("e.sock")
        monkeypatch.setenv("DOCKER_HOST", f"unix:///proc/{os.getpid()}/cwd/e.sock")
        yield listener


def test_the_engine_is_found_through_dockers_contexts(tmp_path, monkeypatch):
    from docker.context import ContextAPI

    (tmp_path / "config.json").write_text('{"currentContext": "rootless"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    for name in ("rootless", "other"):
        ContextAPI.create_context(name, host=f"unix://{tmp_path}/{name}.sock")
    assert engine_module.Engine().address == os.environ["DOCKER_HOST"]
    monkeypatch.delenv("DOCKER_HOST")
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    assert engine_module.Engine().address == f"unix://{tmp_path}/rootless.sock"
    monkeypatch.setenv("DOCKER_CONTEXT", "other")
    with pytest.raises(HostError, match=f"no Docker engine at unix://{tmp_path}/other.sock"):
        engine_module.Engine().containers({})
    monkeypatch.setenv("DOCKER_CONTEXT", "absent")
    with pytest.raises(HostError, match="context doesn't exist"):
        engine_module.Engine().containers({})


def test_a_stopped_engine_exits_3(dead_socket):
    done = cli(
        "run", STARTERS / "train_pp.py", "--hparams", "tiny", "--sandbox", "docker", "--json"
    )
    assert (done.returncode, json.loads(done.stdout)["error_code"]) == (3, "docker_failed")
    assert "Traceback" not in done.stderr


def test_an_engine_that_never_answers_meets_our_deadline(dead_socket, monkeypatch):
    dead_socket.listen()
    monkeypatch.setattr(engine_module, "DEADLINE_SECONDS", 3.0)
    verdict = judge(STUCK, sandbox="docker", screen=lambda source, benchmark: Strategy(tp_size=4))
    assert (verdict.error_code, verdict.fault) == ("docker_failed", "host")
    assert "no reply" in verdict.error
