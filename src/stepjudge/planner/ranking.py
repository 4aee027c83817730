"""Which of several files is the fastest, if their runs can tell. Pure."""

import math
from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from stepjudge.protocol.messages import Device
from stepjudge.validator.pairs import LEAST_PAIRS, Pair, ratio_interval

CONFIDENCE = 0.99
BEYOND_NOISE: dict[Device, float] = {"cpu": 1.5, "cuda": 1.05}
"""A ratio that two runs of one file don't reach. It needs no repeats."""


class Standing(BaseModel):
    file: str
    ratio: float
    """Its MFU ÷ that of the first file in the ranking: the geometric mean over the rounds."""
    interval: tuple[float, float] | None
    """None after too few rounds."""


class Ranking(BaseModel):
    link: str
    leader: str | None
    files: list[Standing]


def rank_files(link: str, mfus: Mapping[str, Sequence[float]], device: Device) -> Ranking:
    """Each file has one MFU for each round. The leader beats every other one beyond noise."""
    order = sorted(mfus, key=lambda file: -sum(map(math.log, mfus[file])))
    standings, ahead = [], len(order) > 1
    for file in order:
        pairs = [Pair(*two) for two in zip(mfus[file], mfus[order[0]], strict=True)]
        ratio, low, high = ratio_interval(pairs, CONFIDENCE)
        known = len(pairs) >= LEAST_PAIRS
        standings.append(Standing(file=file, ratio=ratio, interval=(low, high) if known else None))
        far_behind = all(pair.holder > BEYOND_NOISE[device] * pair.challenger for pair in pairs)
        ahead &= file == order[0] or far_behind or (known and high < 1)
    return Ranking(link=link, leader=order[0] if ahead else None, files=standings)
