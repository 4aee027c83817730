"""Memory and process limits without cgroups, which an ordinary user rarely has.

The judge reads the sandbox's own /proc from outside.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.hparams.settings import Resources
from stepjudge.sandbox.base import out_of_memory, too_many_processes

_MOST_DESCRIPTORS = 100_000


def inspect(root: Path, scratch: list[str], resources: Resources) -> Failure | None:
    """`root` is the sandbox's root folder, as the judge sees it, and `scratch` its tmpfs mounts."""
    try:
        if (root / "proc").stat().st_dev == Path("/proc").stat().st_dev:
            return None  # It is still being set up, and this is the host's.
        processes = [path for path in (root / "proc").iterdir() if path.name.isdigit()]
        files = sum(_used(root / folder) for folder in scratch)
    except OSError:
        return None
    if len(processes) > resources.process_limit:
        return too_many_processes(resources)
    statuses = [_read(process, "status") for process in processes]
    if _total(statuses, "Threads") > resources.process_limit:
        return too_many_processes(resources)
    descriptors = list(islice(_descriptors(processes), _MOST_DESCRIPTORS + 1))
    if len(descriptors) > _MOST_DESCRIPTORS:  # Looking at more would stall the judge.
        return ErrorCode.process_limit(f"The ranks opened more than {_MOST_DESCRIPTORS:,} files.")
    files += _memory_files(descriptors)
    if files + 1024 * _total(statuses, "RssAnon|RssShmem") <= resources.memory_limit:
        return None
    # That counted the pages that forked ranks share once for each. The exact figure is slow.
    exact = [_read(process, "smaps_rollup") for process in processes]
    mapped = 1024 * _total(exact, "Pss_Shmem")
    used = 1024 * _total(exact, "Pss_Anon") + max(files, mapped)
    return out_of_memory(resources) if used > resources.memory_limit else None


def _used(folder: Path) -> int:
    space = os.statvfs(folder)
    return (space.f_blocks - space.f_bfree) * space.f_frsize


def _descriptors(processes: list[Path]) -> Iterator[os.DirEntry[str]]:
    for process in processes:
        with suppress(OSError), os.scandir(process / "fd") as entries:
            yield from entries


def _memory_files(descriptors: list[os.DirEntry[str]]) -> int:
    sizes = {}
    for entry in descriptors:
        with suppress(OSError):
            if os.readlink(entry).startswith("/memfd:"):  # noqa: PTH115
                status = entry.stat()
                sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def _read(process: Path, name: str) -> str:
    """A process's figures. Once its main thread has exited, only the other threads have them."""
    with suppress(OSError):
        if "Anon" in (text := (process / name).read_text(errors="replace")):
            return text
    with suppress(OSError):
        for thread in (process / "task").iterdir():
            if thread.name != process.name:
                return (thread / name).read_text(errors="replace")
    return "Threads: 1"


def _total(texts: list[str], fields: str) -> int:
    pattern = re.compile(rf"^(?:{fields}):\s+(\d+)", re.MULTILINE)
    return sum(int(number) for text in texts for number in pattern.findall(text))
