"""A verdict's ledger, for people."""

from collections import defaultdict

from rich.table import Table

from stepjudge.cli.render.tables import literal, new_table
from stepjudge.contract.profile import LedgerRow


def ledger_table(ledger: list[LedgerRow]) -> Table:
    """Ranks that did the same share a row, whose figures are for each of them."""
    alike = defaultdict(list)
    for row in ledger:
        alike[row.operation, row.group, row.calls, row.bytes].append(row)
    table = new_table("operation", "group", "ranks", ">calls", ">MB", ">waited, s")
    for (operation, group, calls, size), rows in sorted(alike.items()):
        waits = sorted(row.wait_seconds for row in rows if row.wait_seconds is not None)
        waited = " to ".join(dict.fromkeys(f"{wait:.2f}" for wait in waits[:1] + waits[-1:]))
        ranks = ", ".join(str(row.rank) for row in rows)
        names = literal(operation), literal(group)
        table.add_row(*names, ranks, f"{calls:,}", f"{size / 1e6:,.2f}", waited)
    return table
