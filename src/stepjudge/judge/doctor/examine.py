"""All the findings about a host, in one go."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from stepjudge.contract.errors import Failure
from stepjudge.hparams.file import may_share_a_link
from stepjudge.hparams.link import Link
from stepjudge.hparams.settings import Hparams
from stepjudge.judge.doctor.assets import examine_assets
from stepjudge.judge.doctor.finding import Finding, State
from stepjudge.judge.doctor.gpus import examine_gpus
from stepjudge.judge.doctor.memory import examine_memory
from stepjudge.sandbox.base import Sandbox, show_size
from stepjudge.sandbox.choose import SANDBOXES
from stepjudge.sandbox.docker import DockerSandbox


def examine(hparams: Hparams, home: Path) -> list[Finding]:
    sandboxes = [kind(hparams.device) for kind in SANDBOXES]
    obstacles = {sandbox: sandbox.obstacle() for sandbox in sandboxes}
    chosen = next(sandbox for sandbox in sandboxes if not obstacles[sandbox])
    docker = next(sandbox for sandbox in sandboxes if isinstance(sandbox, DockerSandbox))
    findings = [
        *examine_gpus(hparams, chosen, home),
        *_docker(docker, obstacles[docker], chosen is docker),
        *(
            Finding(sandbox.name, "note" if why else "ok", f"{why}." if why else "Usable.")
            for sandbox, why in obstacles.items()
            if sandbox.isolates and sandbox is not docker
        ),
        _sandbox(chosen),
        *_links(chosen, hparams),
        _disk(hparams, home),
        *examine_assets(hparams, home),
        *examine_memory(hparams, home),
    ]
    # One cause, such as a missing folder, can stop several checks.
    details = [finding.detail for finding in findings]
    return [
        f for i, f in enumerate(findings) if f.state != "problem" or f.detail not in details[:i]
    ]


def _docker(docker: DockerSandbox, obstacle: str | None, in_use: bool) -> Iterator[Finding]:
    severity: State = "problem" if in_use else "note"
    try:
        info = docker.engine.call("describe itself", lambda api: api.info())
    except Failure as failure:
        info, obstacle = {}, f"With an engine, run `stepjudge build --device {docker.device}`."
        yield Finding("Docker engine", "note", failure.message)
    else:
        if missing := [name for name in ("MemoryLimit", "PidsLimit") if not info.get(name)]:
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


def _disk(hparams: Hparams, home: Path) -> Finding:
    free, wanted = shutil.disk_usage(home).free, hparams.reference.cache_size
    detail = f"{show_size(free)} free in {home}."
    if free >= wanted:
        return Finding("disk", "ok", detail)
    remedy = f"References may take {show_size(wanted)}: free some, or lower reference.cache_size."
    return Finding("disk", "note" if free > 1 << 30 else "problem", f"{detail} {remedy}")
