"""A screen that keeps itself up to date, and says so when it can't."""

import threading
from collections.abc import Callable
from datetime import datetime
from typing import ClassVar, Generic, TypeVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal
from textual.screen import Screen
from textual.widgets import Footer, Static

from stepjudge.client import Client
from stepjudge.contract.errors import ErrorCode, Failure, HostError
from stepjudge.tui.cells import literal

T = TypeVar("T")


class LiveScreen(Screen[None], Generic[T]):
    """Its body is hidden until the first answer, and greyed out while there is no new one."""

    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "app.focus_next", "Pane"),
        Binding("r", "refresh", "Refresh"),
    ]

    def __init__(self, client: Client, interval: float) -> None:
        super().__init__()
        self.client, self.interval = client, interval
        self._heard: datetime | None = None
        self._wake, self._gone = threading.Event(), threading.Event()

    def compose_body(self) -> ComposeResult:
        raise NotImplementedError

    def fetch(self) -> T:
        """Runs off the UI's thread."""
        raise NotImplementedError

    def show(self, data: T) -> None:
        raise NotImplementedError

    def start(self) -> None:
        """Called once the body is in sight."""
        self.focus_next()

    def compose(self) -> ComposeResult:
        with Horizontal(id="bar"):
            yield Static(id="heading")
            yield Static("connecting…", id="freshness")
        yield Static(id="trouble")
        with Container(id="body"):
            yield from self.compose_body()
        yield Footer()

    def set_heading(self, subject: str) -> None:
        parts = [Text("stepjudge", "bold"), literal(subject), literal(self.client.url, "dim")]
        self.query_one("#heading", Static).update(Text("  ").join(filter(None, parts)))

    def on_mount(self) -> None:
        self.set_heading("")
        # Not one of Textual's workers: quitting would wait for a server that hangs.
        threading.Thread(target=self._poll, daemon=True).start()

    def on_unmount(self) -> None:
        self._gone.set()
        self._wake.set()

    def action_refresh(self) -> None:
        self._wake.set()

    def _poll(self) -> None:
        while not self._gone.is_set():
            try:
                self._deliver(self._show_fresh, self.fetch())
            except Failure as failure:
                self._deliver(self._show_trouble, failure)
            except Exception as error:  # If this thread ended, old figures would pass for fresh.
                self._deliver(self._show_trouble, ErrorCode.board_failed(repr(error)))
            self._wake.wait(self.interval)
            self._wake.clear()

    def _deliver(self, show: Callable[..., None], news: T | Failure) -> None:
        def unless_gone() -> None:
            if self.query("#body"):
                show(news)

        if not self._gone.is_set():
            self.call_later(unless_gone)

    def _show_fresh(self, data: T) -> None:
        first, self._heard = self._heard is None, datetime.now()
        self.show(data)
        self.query_one("#freshness", Static).update(f"updated {self._heard:%H:%M:%S}")
        self.remove_class("troubled").add_class("loaded")
        if first:
            self.start()

    def _show_trouble(self, failure: Failure) -> None:
        title = "Server unreachable" if isinstance(failure, HostError) else "No data"
        if failure.code == ErrorCode.unauthorized:
            title = "API key missing or wrong"
        age = f" What is below is from {self._heard:%b %d %H:%M:%S}." if self._heard else ""
        text = Text.assemble((f"{title}.", "bold"), f"{age} Retrying.\n", literal(failure.message))
        self.query_one("#trouble", Static).update(text)
        self.query_one("#freshness", Static).update("STALE" if self._heard else "no data")
        self.add_class("troubled")
