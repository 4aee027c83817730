"""The evaluation image: built from this installation's own files, and known by their hash."""

import hashlib
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from stepjudge.contract.errors import ErrorCode
from stepjudge.paths import PACKAGE, bundled
from stepjudge.protocol.messages import Device
from stepjudge.sandbox.engine import Engine

_BASE = "debian:bookworm-slim"
_BASE_WITH_NVCC = "nvidia/cuda:13.0.2-devel-ubuntu24.04"
_ARCHITECTURES = ("80", "90", "100", "120")  # flash-attn silently ignores any other.
_DEVICE, _CONTENT = "stepjudge.device", "stepjudge.content"
_UPLOAD_SECONDS = 1800
_SILENT_SECONDS = 6 * 3600  # flash-attn compiles for hours, and says little.
# What ranks import, and no more: a change to any of it makes an image stale.
_PACKAGES = ("parallel", "protocol", "ranks")
_MODULES = """__init__ benchmark/__init__ benchmark/conditioning benchmark/hollow benchmark/model
benchmark/probe benchmark/torch_internals benchmark/work contract/__init__ contract/text
sandbox/__init__ sandbox/node sandbox/seccomp"""


def context_files() -> dict[str, Path]:
    """The whole build context, by name. Nothing else can reach a layer, least of all a token."""
    code = [PACKAGE / f"{name}.py" for name in _MODULES.split()]
    code += [file for name in _PACKAGES for file in (PACKAGE / name).rglob("*.py")]
    files = {str(file.relative_to(PACKAGE.parent)): file for file in sorted(code)}
    return files | {n: bundled("environments") / n for n in ("Dockerfile", "requirements.txt")}


def content_hash() -> str:
    digest = hashlib.sha256()
    for name, path in context_files().items():
        digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


def built_images(engine: Engine, device: Device) -> list[dict[str, Any]]:
    """Newest first."""
    filters = {"label": f"{_DEVICE}={device}"}
    images = engine.call("list its images", lambda api: api.images(filters=filters))
    return sorted(images, key=lambda image: image["Created"], reverse=True)


def find_image(engine: Engine, device: Device) -> tuple[str, str]:
    """The id and the tag of the newest image that has this installation's code.

    CPU ranks make do with a CUDA image.
    """
    images, content = built_images(engine, device), content_hash()
    for image in images + (built_images(engine, "cuda") if device == "cpu" else []):
        if image["Labels"].get(_CONTENT) == content:
            return image["Id"], (image.get("RepoTags") or ["untagged"])[0]
    state = "is stale: it was built from other code" if images else "has not been built"
    raise ErrorCode.docker_failed(
        f"The {device} image {state}. Run `stepjudge build --device {device}`."
    )


def build_arguments(device: Device, base: str | None, flash_attn: str | None) -> dict[str, str]:
    if flash_attn is None:
        return {"BASE": base or _BASE, "DEVICE": device}
    if device != "cuda":
        raise ErrorCode.invalid_option("--flash-attn needs --device cuda.")
    architectures = flash_attn.replace(",", " ").replace(";", " ").split()
    if not architectures or not set(architectures) <= set(_ARCHITECTURES):
        raise ErrorCode.invalid_option(
            f"--flash-attn takes architectures from {', '.join(_ARCHITECTURES)}, not "
            f"{flash_attn!r}. An A100 is 80, an H100 is 90, and both are 80,90."
        )
    return {
        "BASE": base or _BASE_WITH_NVCC,
        "DEVICE": device,
        "FLASH_ATTN_CUDA_ARCHS": ";".join(architectures),
    }


def build_image(
    engine: Engine,
    device: Device,
    base: str | None,
    wheels: Path | None,
    flash_attn: str | None,
    show: Callable[[str], None],
) -> str:
    """Returns the tag. `flash_attn` names the architectures to compile it for."""
    arguments = build_arguments(device, base, flash_attn)
    extra = sorted(wheels.glob("*.whl")) if wheels else []
    if wheels and not extra:
        raise ErrorCode.invalid_option(f"--wheels: there are no wheels in {wheels}.")
    content = content_hash()
    inputs = repr((content, arguments, [wheel.name for wheel in extra]))
    tag = f"stepjudge-{device}:{hashlib.sha256(inputs.encode()).hexdigest()[:16]}"
    with tempfile.TemporaryFile() as context:
        _pack(context, context_files() | {f"wheels/{wheel.name}": wheel for wheel in extra})
        events = engine.call(
            "start the build",
            lambda api: api.build(
                fileobj=context,
                custom_context=True,
                tag=tag,
                buildargs=arguments,
                labels={_DEVICE: device, _CONTENT: content},
                forcerm=True,
                decode=True,
            ),
            seconds=_UPLOAD_SECONDS,
        )
    while event := engine.call("build", lambda api: next(events, None), seconds=_SILENT_SECONDS):
        if "error" in event:
            raise ErrorCode.docker_failed(f"The build failed: {event['error']}")
        if not event.get("progress") and (line := event.get("stream") or event.get("status", "")):
            show(line.rstrip())
    return tag


def _pack(target: IO[bytes], files: dict[str, Path]) -> None:
    """With fixed owners, modes and times, so that the engine can reuse its layers."""
    with tarfile.open(fileobj=target, mode="w") as archive:
        for folder in sorted(
            {"wheels", *(str(p) for name in files for p in Path(name).parents[:-1])}
        ):
            entry = tarfile.TarInfo(folder)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(entry)
        for name, path in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(entry, file)
    target.seek(0)
