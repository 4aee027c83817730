"""The first screen: the whole competition."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal
from textual.widgets import Static

from stepjudge.contract.views import HostView
from stepjudge.tui import figures, sheets
from stepjudge.tui.chart import HistoryChart
from stepjudge.tui.fetch import LEADERS, Standings, fetch_standings
from stepjudge.tui.live import LiveScreen
from stepjudge.tui.submission import SubmissionScreen
from stepjudge.tui.table import SheetTable

_FIGURES = ("top", "to-beat", "threshold", "crown", "submissions")
_OTHER_COLUMNS = 64  # What the leaderboard needs beside the miner's name.


class StandingsScreen(LiveScreen[Standings]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open(False)", "Open", priority=True),
        Binding("c", "open(True)", "Code"),
    ]

    _hosts: list[HostView]

    def compose_body(self) -> ComposeResult:
        yield Horizontal(*(Static(id=name) for name in _FIGURES), id="headline")
        yield Static(id="notice")
        with Horizontal(id="panels"):
            yield HistoryChart()
            yield Static(id="validator")
        with Container(id="tables"):
            yield SheetTable("Leaderboard", id="leaders")
            yield SheetTable("Recent activity", id="recent")
        yield SheetTable("Hosts", id="hosts")

    def on_mount(self) -> None:
        self.query_one(HistoryChart).border_title = "MFU history"
        self.query_one("#validator").border_title = "Validator"

    def fetch(self) -> Standings:
        return fetch_standings(self.client)

    def show(self, data: Standings) -> None:
        overview = data.overview
        self.set_heading("" if overview.season is None else f"season {overview.season}")
        for name, (label, value) in zip(_FIGURES, figures.headline(data), strict=True):
            self.query_one(f"#{name}", Static).update(Text.assemble((label, "dim"), "\n", value))
        self.query_one("#notice", Static).update(figures.notice(overview) or "")
        self.query_one(HistoryChart).points = data.history
        state = figures.validator_state(data.validator)
        details = figures.lines(figures.validator(data.validator, data.queue))
        self.query_one("#validator", Static).update(Text.assemble(state, "\n", details))

        leaders = self.query_one("#leaders", SheetTable)
        full = len(data.leaders) >= LEADERS
        leaders.border_title = f"Leaderboard, the top {LEADERS}" if full else "Leaderboard"
        width = self.app.size.width // (2 if self.has_class("wide") else 1)
        name_width = max(12, width - _OTHER_COLUMNS)
        leaders.show(sheets.leaderboard(data.leaders, name_width))
        self.query_one("#recent", SheetTable).show(sheets.activity(data.recent, name_width))
        self._hosts = data.validator.hosts
        self.query_one("#hosts", SheetTable).show(sheets.hosts(self._hosts))

    def on_data_table_row_selected(self) -> None:
        self.action_open(False)

    def action_open(self, code_only: bool) -> None:
        if not isinstance(table := self.focused, SheetTable):
            return
        identity = table.selected
        if table.id == "hosts" and identity:
            job = self._hosts[table.cursor_row].current_evaluation
            identity = job.submission_id if job else None
        if identity:
            self.app.push_screen(SubmissionScreen(self.client, self.interval, identity, code_only))
