"""Single values, as Text. Every string from the server comes through `literal`."""

from datetime import datetime

from rich.text import Text

from stepjudge.contract.text import plain
from stepjudge.contract.views import RecentEntry
from stepjudge.contract.wording import status_of

NO_VALUE = "—"
CROWN = "♛"

_STYLES = {
    **dict.fromkeys(("queued", "cancelled"), "dim"),
    **dict.fromkeys(("rejected", "disqualified"), "red"),
    **dict.fromkeys(("held", "not judged"), "yellow"),
    "finished": "green",
}


def literal(text: str, style: str = "", width: int = 400) -> Text:
    """On one line, so that it can't pass for a line of the board's own."""
    line = Text(" ".join(plain(text[: 4 * width]).split()), style)
    line.truncate(width, overflow="ellipsis")
    return line


def percent(value: float | None, style: str = "") -> Text:
    return Text(NO_VALUE, "dim") if value is None else Text(f"{value:.2f}%", style)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NO_VALUE
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def moment(time: datetime) -> Text:
    """In the viewer's time zone."""
    try:
        return Text(f"{time.astimezone():%b %d %H:%M}")
    except (OverflowError, ValueError):
        return Text(NO_VALUE)


def layout(strategy: dict[str, int]) -> Text:
    """The sizes alone, for a column titled dp×tp×pp."""
    if not strategy:
        return Text(NO_VALUE, "dim")
    sizes = "×".join(str(strategy.get(f"{axis}_size", 1)) for axis in ("dp", "tp", "pp"))
    rare = {axis: strategy.get(f"{axis}_size", 1) for axis in ("cp", "ep")}
    return literal(sizes + "".join(f" {axis} {n}" for axis, n in rare.items() if n > 1), width=24)


def status(entry: RecentEntry) -> Text:
    word = status_of(entry)
    text = Text(word, _STYLES.get(word, "cyan"))
    if entry.held and word not in ("held", "disqualified"):
        return Text.assemble(text, ", ", ("held", "yellow"))
    return text
