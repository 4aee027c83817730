"""The table and bars of `stepjudge compare`."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any

from rich.console import Console
from rich.text import Text

from stepjudge.cli.render.tables import bar, literal, new_table
from stepjudge.planner.ranking import CONFIDENCE, Ranking
from stepjudge.validator.pairs import LEAST_PAIRS

Row = dict[str, Any]

_BARS = {"mfu": (12, "green"), "wire_bytes": (6, "cyan"), "wait_seconds": (6, "red")}


def print_comparison(runs: list[Row], rankings: list[Ranking]) -> None:
    console, rows = Console(highlight=False), list(_medians(runs))
    leaders = {ranking.link: ranking.leader for ranking in rankings}
    accepted = [row for row in rows if row["success"]]
    most = {key: max((row[key] for row in accepted), default=0) for key in _BARS}
    names = {row["file"]: Path(row["file"]).name for row in rows}
    if len(set(names.values())) < len(names):
        names = {path: path for path in names}
    table = new_table("link and file", ">MFU", "", ">MB sent", "", ">waited", "")
    for link, group in groupby(rows, key=lambda row: row["link"]):
        table.add_row(literal(link, "bold"))
        for row in group:
            leads = row["file"] == leaders.get(link)
            name = literal(f"  {names[row['file']]}", "bold green" if leads else "")
            table.add_row(name, *_cells(row, most))
    console.print(table)
    for note in dict.fromkeys([*_verdicts(rankings, names), *_notes(runs, names)]):
        console.print(literal(note), soft_wrap=True)


def _medians(runs: list[Row]) -> Iterator[Row]:
    """One row for each file on each link. A run that failed stands for all."""
    repeats: dict[tuple[str, str], list[Row]] = {}
    for run in runs:
        repeats.setdefault((run["link"], run["file"]), []).append(run)
    for own in repeats.values():
        failed = next((run for run in own if not run["success"]), None)
        yield failed or own[0] | {key: median(run[key] for run in own) for key in _BARS}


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
        yield from (figure, bar(row[key] / (most[key] or 1), width, style))


def _verdicts(rankings: list[Ranking], names: dict[str, str]) -> Iterator[str]:
    for ranking in (ranking for ranking in rankings if len(ranking.files) > 1):
        first, second = ranking.files[:2]
        lead = f"{1 / second.ratio:.2f}× the MFU of {names[second.file]}"
        if second.interval:
            low, high = second.interval
            lead += f" ({1 / high:.2f} to {1 / low:.2f}, with {CONFIDENCE:.0%} confidence)"
        if ranking.leader:
            yield f"On {ranking.link}, {names[first.file]} leads with {lead}."
        else:
            more = "A larger --repeat" if second.interval else f"--repeat {LEAST_PAIRS} or more"
            yield (
                f"On {ranking.link} it is too close to call: {names[first.file]} had {lead}. "
                f"{more} may tell."
            )


def _notes(rows: list[Row], names: dict[str, str]) -> Iterator[str]:
    for row in rows:
        yield from (f"Note: {notice}" for notice in row["notices"])
        if row["error"]:
            yield f"{names[row['file']]} on {row['link']}: {row['error'].splitlines()[0]}"
