"""One evaluation's input."""

import hashlib
import hmac
from dataclasses import dataclass
from typing import Literal

from stepjudge.contract.limits import Limits
from stepjudge.contract.source import Source
from stepjudge.hparams.settings import Hparams
from stepjudge.protocol.messages import Mode

RULES_VERSION = 1
"""Raised when a change makes scores incomparable with earlier ones."""

CALIBRATION_TIMEOUTS, REPLAY_TIMEOUTS = 2, 3
"""How many times `eval_timeout` a calibration run may take, and an audit's replay."""

SEASON_SEEDS = 3
"""On how many seeds a season's limits are measured."""


@dataclass(frozen=True)
class Job:
    source: Source
    hparams: Hparams
    seed: str
    sandbox: str = "auto"
    mode: Mode = "score"
    limits: dict[int, Limits] | Literal["measure"] | None = None
    """A season's, by `dp_size`, or the order to measure those. Without any, the host's own."""

    @property
    def is_ranked(self) -> bool:
        return self.mode in ("score", "audit")


def derive_seed(
    seed: str, purpose: Literal["weights", "batches", "labels", "decoys", "sample"]
) -> int:
    """Ranks learn the seeds of the weights and decoys, which must say nothing of the others."""
    key = seed.encode(errors="backslashreplace")
    return int.from_bytes(hmac.digest(key, purpose.encode(), hashlib.sha256)[:16])
