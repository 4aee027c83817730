"""Where stepjudge finds the files that ship with it, and where and how it keeps its state."""

import os
import tempfile
from pathlib import Path

from stepjudge.contract.errors import ErrorCode

PACKAGE = Path(__file__).resolve().parent
PARTIAL = ".partial"


def home() -> Path:
    """The state folder, created on first use."""
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    path = Path(os.environ.get("STEPJUDGE_HOME") or f"{data}/stepjudge")
    try:
        path = path.expanduser().resolve()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError) as error:  # The latter: an unknown ~user, or a loop of links.
        problem = getattr(error, "strerror", None) or str(error).removesuffix(".")
    else:
        if os.access(path, os.W_OK):
            return path
        problem = "It is not writable"
    raise ErrorCode.invalid_home(
        f"Can't keep state in {path}: {problem}. Point STEPJUDGE_HOME elsewhere."
    )


def bundled(name: str) -> Path:
    """A top-level folder of the repository. The wheel carries a copy of those that it needs."""
    copies = PACKAGE / "_bundled"
    return (copies if copies.is_dir() else PACKAGE.parents[1]) / name


def write_atomically(path: Path, *parts: bytes | memoryview) -> None:
    """Readers see the old file or the whole new one, whenever this process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=PARTIAL)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.writelines(parts)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
