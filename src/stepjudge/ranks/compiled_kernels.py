"""Moving what Inductor and Triton have compiled out of a sandbox, and into a later one."""

import os
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

_FOLDERS = ("torchinductor_*", ".triton")
_TOO_LARGE = "precompiled_headers"


def pack(descriptor: int) -> None:
    """The file's position says how much was written."""
    home = Path.home()
    files = [path for folder in _FOLDERS for path in home.glob(f"{folder}/**/*") if path.is_file()]
    try:
        with open(descriptor, "wb", closefd=False) as file, zipfile.ZipFile(file, "w") as archive:
            for path in files:
                if _TOO_LARGE not in path.parts:
                    archive.write(path, path.relative_to(home))
    except OSError:
        os.lseek(descriptor, 0, os.SEEK_SET)


def unpack(descriptor: int) -> None:
    # An earlier file wrote it. Whatever is wrong with it, the compiler can do without.
    with suppress(Exception), open(descriptor, "rb", closefd=False) as file:
        archive, home = zipfile.ZipFile(file), Path.home()
        if sum(entry.file_size for entry in archive.infolist()) <= shutil.disk_usage(home).free / 2:
            archive.extractall(home)
