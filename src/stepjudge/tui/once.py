"""The standings as plain text, for pipes and logs."""

from rich.cells import cell_len

from stepjudge.tui import figures, sheets
from stepjudge.tui.fetch import Standings


def print_standings(standings: Standings) -> None:
    state = figures.Figure("Validator", figures.validator_state(standings.validator))
    queue = figures.validator(standings.validator, standings.queue)[0]
    print(figures.lines([*figures.headline(standings), state, queue]).plain)
    if notice := figures.notice(standings.overview):
        print(notice.plain)
    print()
    print(as_table(sheets.hosts(standings.validator.hosts)))
    print()
    print(as_table(sheets.leaderboard(standings.leaders, name_width=64)))


def as_table(sheet: sheets.Sheet) -> str:
    """Never folded to the terminal's width, so that each entry stays one line."""
    if not sheet.rows:
        return sheet.if_empty
    titles = [title.lstrip(">") for title in sheet.columns]
    rows = [titles, *([cell.plain for cell in row.cells] for row in sheet.rows)]
    widths = sheet.widths

    def pad(text: str, title: str, width: int) -> str:
        gap = " " * (width - cell_len(text))
        return gap + text if title.startswith(">") else text + gap

    return "\n".join("  ".join(map(pad, row, sheet.columns, widths)).rstrip() for row in rows)
