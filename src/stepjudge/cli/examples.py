"""`stepjudge examples`."""

from pathlib import Path
from typing import Annotated

import typer

from stepjudge.cli import common
from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.text import plain
from stepjudge.paths import bundled


def examples(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is missing.")],
) -> None:
    """Copy the starter files into a folder. A file that you have changed is left alone."""
    with common.reporting():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for starter in sorted(bundled("local_test").glob("train*.py")):
                target, text = folder / starter.name, starter.read_bytes()
                if target.exists() and target.read_bytes() != text:
                    common.say(f"Left {target} alone: it differs from the starter file.")
                else:
                    target.write_bytes(text)
                    print(plain(str(target)))
        except BrokenPipeError:
            raise
        except OSError as error:
            message = f"Can't write to {error.filename or folder}: {error.strerror}."
            raise ErrorCode.invalid_option(message) from None
