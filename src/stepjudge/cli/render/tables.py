"""Rich's parts, as the commands use them."""

from rich import box
from rich.table import Table
from rich.text import Text

from stepjudge.contract.text import plain


def literal(text: str, style: str = "") -> Text:
    return Text(plain(text), style)


def bar(share: float, width: int, style: str) -> Text:
    whole, part = divmod(max(1, round(8 * width * share)), 8)
    return Text("█" * whole + " ▏▎▍▌▋▊▉"[part].strip(), style)


def new_table(*columns: str) -> Table:
    """A column whose title starts with > is aligned to the right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in columns:
        right = title.startswith(">")
        table.add_column(title.lstrip(">"), justify="right" if right else "left", overflow="fold")
    return table
