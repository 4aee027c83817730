"""`stepjudge examples`."""

from pathlib import Path
from typing import Annotated

import typer

from stepjudge.cli import common
from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.text import plain


def examples(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is missing.")],
    hparams: common.HparamsName = common.DEFAULT_HPARAMS,
) -> None:
    """Copy the starter files into a folder, with the benchmark's optimizer.

    A file that you have changed is left alone.
    """
    from stepjudge.hparams.starters import starter_files

    with common.reporting():
        starters = starter_files(common.read_hparams(hparams).optimizer)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name, starter in starters.items():
                target, text = folder / name, starter.encode()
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
