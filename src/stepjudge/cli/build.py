"""`stepjudge build`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from stepjudge.cli import common


class DeviceName(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


def build(
    device: Annotated[
        DeviceName, typer.Option(help="Which build of torch to install.")
    ] = DeviceName.cpu,
    base: Annotated[
        str | None, typer.Option(metavar="IMAGE", help="A Debian or Ubuntu image to start from.")
    ] = None,
    wheels: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Install only from the wheels in this folder."),
    ] = None,
    flash_attn: Annotated[
        str | None,
        typer.Option(
            metavar="ARCHS", help="Add flash-attn for these GPUs, such as 90 or 80,90. It is slow."
        ),
    ] = None,
) -> None:
    """Build the docker sandbox's image, and print its tag."""
    from stepjudge.sandbox.engine import Engine
    from stepjudge.sandbox.image import build_image

    with common.reporting():
        print(build_image(Engine(), device.value, base, wheels, flash_attn, common.say))
