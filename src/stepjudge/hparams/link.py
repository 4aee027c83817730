"""Link profiles: what communication between ranks costs."""

import re
from dataclasses import dataclass
from typing import Literal

_UNITS = {"gbit": 10**9, "mbit": 10**6, "kbit": 10**3}


@dataclass(frozen=True)
class Link:
    kind: Literal["shaped", "pcie", "unthrottled"]
    bits_per_second: int = 0

    @classmethod
    def parse(cls, text: str) -> "Link":
        name = text.strip().lower()
        if name == "pcie":
            return cls("pcie")
        if name == "unthrottled":
            return cls("unthrottled")
        match = re.fullmatch(r"shaped:(\d{1,6}(?:\.\d{1,9})?)([kmg]bit)", name)
        if match and (rate := round(float(match[1]) * _UNITS[match[2]])) >= 1000:
            return cls("shaped", rate)
        raise ValueError(
            f"{text!r} is not a link profile. Use unthrottled, pcie or shaped:RATE, "
            "with a rate of at least 1kbit in kbit, mbit or gbit, such as shaped:200mbit"
        )

    def __str__(self) -> str:
        if self.kind != "shaped":
            return self.kind
        unit = next(unit for unit, size in _UNITS.items() if self.bits_per_second >= size)
        return f"shaped:{self.bits_per_second / _UNITS[unit]:.15g}{unit}"


UNTHROTTLED = Link("unthrottled")
