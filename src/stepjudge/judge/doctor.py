"""Whether this host can judge a benchmark. Whatever is wrong comes with its remedy."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stepjudge.benchmark.assets import assets_are_ready
from stepjudge.benchmark.flops import gpu_peak_tflops
from stepjudge.contract.errors import Failure
from stepjudge.hparams.file import may_share_a_link
from stepjudge.hparams.link import Link
from stepjudge.hparams.settings import Hparams
from stepjudge.sandbox.base import Sandbox, show_size
from stepjudge.sandbox.choose import SANDBOXES
from stepjudge.sandbox.docker import DockerSandbox
from stepjudge.sandbox.gpus import Gpus, NoReading

State = Literal["ok", "note", "problem"]


@dataclass(frozen=True)
class Finding:
    part: str
    state: State
    """A note limits what the host can do. A problem keeps it from judging this benchmark."""
    detail: str


def examine(hparams: Hparams, home: Path) -> list[Finding]:
    sandboxes = [kind(hparams.device) for kind in SANDBOXES]
    obstacles = {sandbox: sandbox.obstacle() for sandbox in sandboxes}
    chosen = next(sandbox for sandbox in sandboxes if not obstacles[sandbox])
    docker = next(sandbox for sandbox in sandboxes if isinstance(sandbox, DockerSandbox))
    return [
        *_gpus(hparams),
        *_docker(docker, obstacles[docker], chosen is docker),
        *(
            Finding(sandbox.name, "note" if why else "ok", f"{why}." if why else "Usable.")
            for sandbox, why in obstacles.items()
            if sandbox.isolates and sandbox is not docker
        ),
        _sandbox(chosen),
        *_links(chosen, hparams),
        _memory(hparams),
        _disk(hparams, home),
        _assets(hparams, home),
    ]


def _gpus(hparams: Hparams) -> Iterator[Finding]:
    try:
        if not (gpus := Gpus.of(hparams)):
            yield Finding("GPUs", "ok", "This benchmark needs none.")
            return
        name = gpus.names()[0]
        peak = gpu_peak_tflops(name, hparams.mfu.gpu_peak_tflops)
        if busy := gpus.busy():
            yield Finding("GPUs", "problem", f"{'; '.join(busy)}. Stop what nvidia-smi lists.")
        else:
            yield Finding("GPUs", "ok", f"{gpus.count} × {name}, idle, {peak:g} TFLOP/s each.")
    except NoReading as reason:
        yield Finding(
            "GPUs", "problem", f"{reason}. Install NVIDIA's driver, or use --hparams cpu."
        )
        return
    except Failure as failure:
        yield Finding("GPUs", "problem", failure.message)
        return
    try:
        gpus.nvlink_bytes()
        yield Finding("NVLink counters", "ok", "Traffic around the link will be flagged.")
    except NoReading as reason:
        yield Finding("NVLink counters", "note", f"Read the winners' code yourself: {reason}.")


def _docker(docker: DockerSandbox, obstacle: str | None, in_use: bool) -> Iterator[Finding]:
    try:
        info = docker.engine.call("describe itself", lambda api: api.info())
    except Failure as failure:
        yield Finding("Docker engine", "note", failure.message)
        return
    missing = [name for name in ("MemoryLimit", "PidsLimit") if not info.get(name)]
    severity: State = "problem" if in_use else "note"
    if missing:
        detail = f"It can't enforce {' or '.join(missing)}. Enable those cgroup controllers."
        yield Finding("Docker engine", severity, detail)
    else:
        yield Finding("Docker engine", "ok", f"Version {info['ServerVersion']}.")
    if docker.device == "cuda":
        if "nvidia" in info.get("Runtimes", {}) or shutil.which("nvidia-container-runtime-hook"):
            yield Finding("NVIDIA runtime", "ok", "Installed.")
        else:
            remedy = "Install the NVIDIA Container Toolkit, and restart the engine."
            yield Finding("NVIDIA runtime", severity, remedy)
    yield Finding("image", "note" if obstacle else "ok", obstacle or docker.image())


def _sandbox(chosen: Sandbox) -> Finding:
    if chosen.isolates:
        return Finding("sandbox", "ok", f"auto takes {chosen.name}.")
    return Finding("sandbox", "problem", "None isolates. Set up Docker or bubblewrap, as above.")


def _links(sandbox: Sandbox, hparams: Hparams) -> Iterator[Finding]:
    link, no_isolation = Link.parse(hparams.link), sandbox.isolation_obstacle()
    falls_back = link.isolated and bool(no_isolation) and may_share_a_link(hparams)
    for part, obstacle, needed in (
        ("link shaping", sandbox.shaping_obstacle(), link.kind == "shaped" or falls_back),
        ("isolated link", no_isolation, link.isolated and not falls_back),
    ):
        if obstacle:
            yield Finding(part, "problem" if needed else "note", f"{obstacle}.")
        else:
            yield Finding(part, "ok", f"It works in {sandbox.name}.")


def _memory(hparams: Hparams) -> Finding:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    detail = f"{show_size(total)}, of which ranks may use {show_size(hparams.docker.memory_limit)}."
    if hparams.docker.memory_limit < total:
        return Finding("memory", "ok", detail)
    remedy = "Lower docker.memory_limit, or the host's shortage will be blamed on a submission."
    return Finding("memory", "note", f"{detail} {remedy}")


def _disk(hparams: Hparams, home: Path) -> Finding:
    free, wanted = shutil.disk_usage(home).free, hparams.reference.cache_size
    detail = f"{show_size(free)} free in {home}."
    if free >= wanted:
        return Finding("disk", "ok", detail)
    remedy = f"References may take {show_size(wanted)}: free some, or lower reference.cache_size."
    return Finding("disk", "note" if free > 1 << 30 else "problem", f"{detail} {remedy}")


def _assets(hparams: Hparams, home: Path) -> Finding:
    try:
        if assets_are_ready(hparams, home):
            return Finding("assets", "ok", "Set up and current.")
    except Failure as failure:
        return Finding("assets", "problem", failure.message)
    return Finding(
        "assets", "note", "Missing or outdated. Run `stepjudge setup` with these hparams."
    )
