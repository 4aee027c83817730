"""Link profiles: what communication between ranks costs."""

import re
from dataclasses import dataclass
from typing import Literal

_UNITS = {"gbit": 10**9, "mbit": 10**6, "kbit": 10**3}


@dataclass(frozen=True)
class Link:
    kind: Literal["isolated", "shaped", "pcie", "unthrottled"]
    bits_per_second: int = 0

    @classmethod
    def parse(cls, text: str) -> "Link":
        name = text.strip().lower()
        if name == "pcie":
            return cls("pcie")
        if name == "unthrottled":
            return cls("unthrottled")
        match = re.fullmatch(r"(isolated|shaped):(\d{1,6}(?:\.\d{1,9})?)([kmg]bit)", name)
        if match and (rate := round(float(match[2]) * _UNITS[match[3]])) >= 1000:
            return cls("shaped" if match[1] == "shaped" else "isolated", rate)
        raise ValueError(
            f"{text!r} is not a link profile. Use isolated:RATE, shaped:RATE, pcie or unthrottled, "
            "with a rate of at least 1kbit in kbit, mbit or gbit, such as shaped:200mbit"
        )

    @property
    def isolated(self) -> bool:
        """Each rank has a sandbox of its own, and this rate in each direction."""
        return self.kind == "isolated"

    def shared_by(self, ranks: int) -> "Link":
        """The shaped link that carries as much as all the ranks' isolated ones."""
        return Link("shaped", self.bits_per_second * ranks)

    def __str__(self) -> str:
        if not self.bits_per_second:
            return self.kind
        unit = next(unit for unit, size in _UNITS.items() if self.bits_per_second >= size)
        return f"{self.kind}:{self.bits_per_second / _UNITS[unit]:.15g}{unit}"


UNTHROTTLED = Link("unthrottled")
