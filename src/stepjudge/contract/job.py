"""One evaluation's input."""

import hashlib
import hmac
from dataclasses import dataclass
from typing import Literal

from stepjudge.contract.source import Source
from stepjudge.hparams.settings import Hparams
from stepjudge.protocol.messages import Mode

RULES_VERSION = 1
"""Raised when a change makes scores incomparable with earlier ones."""

REPLAY_TIMEOUTS = 3
"""How many times `eval_timeout` an audit's replay may take."""


@dataclass(frozen=True)
class Job:
    source: Source
    hparams: Hparams
    seed: str
    sandbox: str = "auto"
    mode: Mode = "score"

    @property
    def is_ranked(self) -> bool:
        return self.mode in ("score", "audit")


def derive_seed(seed: str, purpose: Literal["weights", "batches", "decoys", "sample"]) -> int:
    """Ranks learn the seeds of the weights and decoys, which must say nothing of the others."""
    key = seed.encode(errors="backslashreplace")
    return int.from_bytes(hmac.digest(key, purpose.encode(), hashlib.sha256)[:16])
