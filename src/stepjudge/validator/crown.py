"""Who holds the crown: one pure function of a season's history."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from stepjudge.hparams.settings import Hparams


class Contender(NamedTuple):
    number: int
    round: int
    score: float
    spread: float | None
    """Its runs' range, as a share of its score. None if one run leaves that unknown."""
    received: datetime
    host: int | None
    """Where it was scored. None if on several hosts."""


class Pairing(NamedTuple):
    challenger: int
    challenger_round: int
    holder: int
    holder_round: int


class Reign(BaseModel):
    number: int
    score: float
    since: datetime
    gain: float
    threshold: float

    def threshold_at(self, time: datetime, rules: Hparams) -> float:
        adaptive = rules.adaptive_threshold
        blocks = max(0.0, (time - self.since).total_seconds()) / rules.block_time
        left: float = (1 - adaptive.decay_percent) ** (blocks / adaptive.decay_interval_blocks)
        return adaptive.base_threshold + (self.threshold - adaptive.base_threshold) * left


class Crown(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    reigns: list[Reign] = []
    pending_match: Pairing | None = Field(None, alias="contest")
    """A title match that must be played before the crown can move again."""

    @property
    def reign(self) -> Reign | None:
        return self.reigns[-1] if self.reigns else None


def decide_crown(
    history: Iterable[Contender], results: Mapping[Pairing, tuple[float, float]], rules: Hparams
) -> Crown:
    """`history` is in the order of receipt, so a place in the queue never decides a crown.

    `results` has the challenger's and the holder's scores in each title match that was played.
    """
    base = rules.adaptive_threshold.base_threshold
    reigns: list[Reign] = []
    holder = None
    for entry in history:
        gain = 0.0
        if holder is not None:
            factor = 1 + reigns[-1].threshold_at(entry.received, rules)
            if entry.score <= holder.score * factor:
                continue
            if entry.score <= holder.score * factor * (1 + _noise(entry, holder, rules)):
                pairing = Pairing(entry.number, entry.round, holder.number, holder.round)
                if pairing not in results:
                    return Crown(reigns=reigns, pending_match=pairing)
                challenged, defended = results[pairing]
                if challenged <= defended * factor:
                    continue
            gain = entry.score / holder.score - 1
        holder = entry
        reigns.append(
            Reign(
                number=entry.number,
                score=entry.score,
                since=entry.received,
                gain=gain,
                threshold=max(base, gain),
            )
        )
    return Crown(reigns=reigns)


def _noise(a: Contender, b: Contender, rules: Hparams) -> float:
    if a.spread is None or b.spread is None:
        return float("inf")
    # One host may be as far above the standard as the other is below it.
    hosts = 0 if a.host is not None and a.host == b.host else 2 * rules.host_tolerance
    return a.spread + b.spread + hosts
