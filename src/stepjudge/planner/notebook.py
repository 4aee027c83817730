"""What a tuning has tried. It is saved after every evaluation, so a kill loses one at most."""

import hashlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.source import Source
from stepjudge.hparams.settings import Hparams
from stepjudge.paths import write_atomically

_NOTEBOOK, BEST = "tuning.json", "best.py"

Outcome = Literal["kept", "slower", "too close", "failed", "no file"]


class Attempt(BaseModel):
    origin: Literal["yours", "planner", "model"]
    title: str
    text: str
    mfus: list[float] = []
    rivals: list[float] = []
    """The best file's MFU beside each of those."""
    outcome: Outcome | None = None
    report: str = ""
    """Its error, or where its time went."""


class Notebook(BaseModel):
    subject: str
    """A hash of the file and the benchmark."""
    evaluations: int = 0
    attempts: list[Attempt]
    """The miner's own file is the first."""
    planned: list[Attempt] | None = None
    """The planner's, that have not had their turn. None until it has been asked."""

    @classmethod
    def open(cls, folder: Path, source: Source, hparams: Hparams) -> "Notebook":
        subject = hashlib.sha256(
            ascii((source.text, hparams.model_dump_json())).encode()
        ).hexdigest()
        if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
            own = Attempt(origin="yours", title=source.name, text=source.text)
            return cls(subject=subject, attempts=[own])
        try:
            notebook = cls.model_validate_json((folder / _NOTEBOOK).read_bytes())
        except (OSError, ValidationError):
            problem = "holds something other than a tuning"
        else:
            if notebook.subject == subject:
                return notebook
            problem = "holds the tuning of another file or benchmark"
        raise ErrorCode.invalid_option(f"{folder} {problem}. Name a new folder with --out.")

    @property
    def best(self) -> Attempt:
        return next((a for a in reversed(self.attempts) if a.outcome == "kept"), self.attempts[0])

    def save(self, folder: Path) -> None:
        write_atomically(folder / _NOTEBOOK, self.model_dump_json(indent=1).encode())

    def save_best(self, folder: Path) -> None:
        write_atomically(folder / BEST, self.best.text.encode())
