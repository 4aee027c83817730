"""The tables' contents, apart from how they are drawn."""

from typing import NamedTuple

from rich.text import Text

from stepjudge.contract import views
from stepjudge.contract.wording import match_progress, part_of
from stepjudge.tui.cells import CROWN, NO_VALUE, layout, literal, moment, percent, status

_HOST_STYLES = {
    views.HostState.IDLE: "green",
    views.HostState.RUNNING: "cyan",
    views.HostState.OUT: "bold red",
    views.HostState.OFFLINE: "bold red",
}


class Row(NamedTuple):
    key: str
    cells: list[Text]


class Sheet(NamedTuple):
    columns: list[str]
    """One whose title starts with > is aligned to the right."""
    rows: list[Row]
    if_empty: str

    @property
    def widths(self) -> list[int]:
        titles = [Text(title.lstrip(">")) for title in self.columns]
        columns = zip(titles, *(row.cells for row in self.rows), strict=True)
        return [max(cell.cell_len for cell in column) for column in columns]


def leaderboard(entries: list[views.LeaderboardEntry], name_width: int) -> Sheet:
    def row(entry: views.LeaderboardEntry) -> Row:
        style = "bold yellow" if entry.crowned else ""
        cells = [
            Text(f"{CROWN} 1" if entry.crowned else str(entry.rank), style),
            literal(entry.miner_hotkey, style, name_width),
            percent(entry.final_score, style),
            layout(entry.strategy),
            Text(str(entry.num_evaluations)),
            literal(entry.submission_id, width=32),
            moment(entry.created_at),
        ]
        return Row(entry.submission_id, cells)

    columns = [">#", "Miner", ">MFU", "dp×tp×pp", ">Runs", "Submission", "Received"]
    return Sheet(columns, [row(entry) for entry in entries], "Nothing is ranked yet.")


def activity(entries: list[views.RecentEntry], name_width: int) -> Sheet:
    def row(entry: views.RecentEntry) -> Row:
        cells = [
            moment(entry.created_at),
            literal(entry.miner_hotkey, width=name_width),
            status(entry),
            percent(entry.final_score),
            literal(entry.error or "", "dim", 120),
        ]
        return Row(entry.submission_id, cells)

    columns = ["Received", "Miner", "Status", ">MFU", "Reason"]
    return Sheet(columns, [row(entry) for entry in entries], "Nothing has been submitted yet.")


def own_submissions(found: list[views.SubmissionView]) -> Sheet:
    def row(view: views.SubmissionView) -> Row:
        note = view.error_code or view.phase or ""
        if view.queue_position:
            note = f"number {view.queue_position} in the queue"
        elif view.crowned:
            note = f"{CROWN} holds the crown"
        elif view.title_match and not view.error_code:
            note = f"title match: {match_progress(view.title_match)}"
        cells = [
            literal(view.submission_id, width=32),
            moment(view.created_at),
            Text(str(view.spec_version)),
            status(view),
            percent(view.final_score),
            layout(view.strategy),
            literal(note, width=120),
        ]
        return Row(view.submission_id, cells)

    columns = ["Submission", "Received", ">Season", "Status", ">MFU", "dp×tp×pp", "Note"]
    return Sheet(columns, [row(view) for view in found], "You have submitted nothing yet.")


def hosts(found: list[views.HostView]) -> Sheet:
    def row(host: views.HostView) -> Row:
        rate, job = host.link_bytes_per_second, host.current_evaluation
        if job:
            phase = f" ({job.phase})" if job.phase else ""
            doing = literal(f"{job.submission_id} {job.miner_hotkey}{phase}", width=120)
        else:
            doing = literal(host.reason or "", "dim")
        cells = [
            literal(host.name, width=16),
            Text(host.state.value, _HOST_STYLES.get(host.state, "yellow")),
            doing,
            Text(NO_VALUE, "dim") if rate is None else Text(f"{rate / 1e6:,.1f} MB/s"),
            literal(host.hardware or NO_VALUE, width=80),
        ]
        return Row(host.name, cells)

    columns = ["Host", "State", "Job or reason", ">Link", "Hardware"]
    return Sheet(columns, [row(host) for host in found], "There are no hosts.")


def runs(found: list[views.Evaluation], score: float | None) -> Sheet:
    scored = [run for run in found if run.success and not run.title_rerun and run.mfu == score]

    def row(number: int, run: views.Evaluation) -> Row:
        figures = [f"{run.tokens_per_second:,.0f}", f"{run.wall_time_seconds:.2f} s"]
        result = Text("passed", "green")
        if not run.success:
            result = literal(run.error_code or "failed", "red", 40)
        elif scored and run is scored[-1]:
            result = Text.assemble(result, (" ◂ median", "bold"))
        cells = [
            Text(str(number)),
            Text(part_of(run)),
            percent(run.mfu if run.success else None),
            *(Text(figure) if run.success else Text(NO_VALUE, "dim") for figure in figures),
            result,
            literal(run.host, "dim", 16),
        ]
        return Row(run.evaluation_id, cells)

    columns = [">#", "Part of", ">MFU", ">Tokens/s", ">Time", "Result", "Host"]
    return Sheet(columns, [row(n, run) for n, run in enumerate(found, 1)], "No run has ended yet.")


def checks(run: views.Evaluation | None) -> Sheet:
    # Failures first: on a small screen they must not be the rows that are out of sight.
    found = sorted(run.checks if run else [], key=lambda check: check.passed)
    rows = [
        Row(
            check.name,
            [
                literal(check.name, width=24),
                Text(f"{check.value:.3g}"),
                Text(f"{'≥' if check.at_least else '≤'} {check.limit:.3g}"),
                Text("pass", "green") if check.passed else Text("FAIL", "bold red"),
                literal(check.subject or "", "dim", 120),
            ],
        )
        for check in found
    ]
    return Sheet(["Check", ">Value", ">Limit", "Result", "Where"], rows, "Nothing was checked.")
