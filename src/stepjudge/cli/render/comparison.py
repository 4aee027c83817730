"""The table and bars of `stepjudge compare`."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from stepjudge.cli.render.tables import literal, new_table

Row = dict[str, Any]

_EIGHTHS = " ▏▎▍▌▋▊▉"
_BARS = {"mfu": (12, "green"), "wire_bytes": (6, "cyan"), "wait_seconds": (6, "red")}


def print_comparison(rows: list[Row]) -> None:
    console = Console(highlight=False)
    accepted = [row for row in rows if row["success"]]
    most = {key: max((row[key] for row in accepted), default=0) for key in _BARS}
    names = {row["file"]: Path(row["file"]).name for row in rows}
    if len(set(names.values())) < len(names):
        names = {path: path for path in names}
    table = new_table("link and file", ">MFU", "", ">MB sent", "", ">waited", "")
    for link, group in groupby(rows, key=lambda row: row["link"]):
        own = list(group)
        best = max(row["mfu"] or 0 for row in own)
        table.add_row(literal(link, "bold"))
        for row in own:
            name = literal(f"  {names[row['file']]}", "bold green" if row["mfu"] == best else "")
            table.add_row(name, *_cells(row, most))
    console.print(table)
    for note in dict.fromkeys(_notes(rows, names)):
        console.print(literal(note), soft_wrap=True)


def _cells(row: Row, most: dict[str, float]) -> Iterator[Text | str]:
    if not row["success"]:
        yield from ("", literal(row["error_code"], "red"))
        return
    figures = (
        f"{row['mfu']:.1f}%",
        f"{'≥' * row['wire_bytes_estimated']}{row['wire_bytes'] / 1e6:,.0f}",
        f"{row['wait_seconds']:.1f} s",
    )
    for figure, (key, (width, style)) in zip(figures, _BARS.items(), strict=True):
        whole, part = divmod(max(1, round(8 * width * row[key] / (most[key] or 1))), 8)
        yield from (figure, Text("█" * whole + _EIGHTHS[part].strip(), style))


def _notes(rows: list[Row], names: dict[str, str]) -> Iterator[str]:
    for link, group in groupby(rows, key=lambda row: row["link"]):
        ranked = sorted((row for row in group if row["mfu"]), key=lambda row: -row["mfu"])
        if len(ranked) > 1:
            first, second = (names[row["file"]] for row in ranked[:2])
            lead = ranked[0]["mfu"] / ranked[1]["mfu"]
            yield f"On {link}, {first} leads with {lead:.2f}× the MFU of {second}."
    for row in rows:
        yield from (f"Note: {notice}" for notice in row["notices"])
        if row["error"]:
            yield f"{names[row['file']]} on {row['link']}: {row['error'].splitlines()[0]}"
