"""An audit, as a map of steps by rows."""

from rich.console import Console
from rich.text import Text

from stepjudge.cli.render.tables import literal
from stepjudge.contract.verdict import Audit

_MARGINS = 22
_SHADES = (0.6, "█", "red"), (0.4, "▒", "yellow"), (-0.4, "·", "dim")
_LEGEND = "· trained   ▒ partly missing   █ missing   + counted extra"


def print_audit(console: Console, audit: Audit) -> None:
    rows = len(audit.rows[0])
    room = max(console.width - _MARGINS, 8)
    group, gap = -(-rows // room), " " * (2 * rows <= room)
    merged = f", {group} to a mark" if group > 1 else ""
    console.print(Text(f"step  audit / limit  rows 1 to {rows}{merged}", "dim"))
    for step, (lacks, share) in enumerate(zip(audit.rows, audit.steps, strict=True), 1):
        marks = [_mark(max(lacks[at : at + group])) for at in range(0, rows, group)]
        figure = Text(f"{share:>15.2f}", "" if share <= 1 else "bold red")
        console.print(Text.assemble(f"{step:>4}", figure, "  ", Text(gap).join(marks)))
    console.print(Text(_LEGEND, "dim"))
    if audit.not_audited:
        names = literal(", ".join(audit.not_audited))
        console.print(Text.assemble(Text("Not audited: ", "yellow"), names), soft_wrap=True)


def _mark(lack: float) -> Text:
    shades = (Text(mark, style) for least, mark, style in _SHADES if not lack < least)
    return next(shades, Text("+", "blue"))
