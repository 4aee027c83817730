"""The command line. Commands import what they need when they run, so that each starts quickly."""

import io
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from stepjudge.cli import admin, submit
from stepjudge.judge.stopping import interrupt

_COMMANDS = (
    "run check estimate plan compare tune history examples submit status board serve worker "
    "setup build doctor cancel calibrate fetch reproduce"
)

app = typer.Typer(
    help="Judge distributed training code: check its work, and score its MFU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name in _COMMANDS.split():
    module = submit if name == "status" else import_module(f"stepjudge.cli.{name}")
    app.command()(getattr(module, name))
app.add_typer(admin.app, name="admin")


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Show it.")] = False) -> None:
    if version:
        from importlib import metadata

        from stepjudge.judge.release import release_hash

        print(f"stepjudge {metadata.version('stepjudge')} ({release_hash()})")
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    # numpy's idle threads spin, which would take time from the ranks.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Its encoding may lack a character.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As it is under nohup.
            signal.signal(number, interrupt)
    app(arguments, prog_name="stepjudge")
