"""The competition, the validator and one submission, each in a few lines."""

from typing import NamedTuple

from rich.text import Text

from stepjudge.contract import views
from stepjudge.contract.wording import match_progress
from stepjudge.tui.cells import CROWN, NO_VALUE, duration, layout, literal, moment, percent, status
from stepjudge.tui.fetch import Standings


class Figure(NamedTuple):
    label: str
    value: Text


def headline(standings: Standings) -> list[Figure]:
    overview, leaders = standings.overview, standings.leaders
    crown, is_open = overview.crown, overview.season is not None
    holder = literal(f"{CROWN} {crown.miner_hotkey}", "bold yellow", 66) if crown else percent(None)
    top = percent(crown.score if crown else None, "bold yellow")
    if leaders and not crown:
        top, holder = percent(leaders[0].final_score, "bold"), Text("nobody yet", "dim")
    counts = f"{overview.total_submissions:,} ({overview.submissions_24h:,} in 24 h)"
    return [
        Figure("Top MFU", top),
        Figure("MFU to beat", percent(overview.mfu_to_beat if crown else None, "bold cyan")),
        Figure("Threshold", percent(100 * overview.adaptive_threshold if is_open else None)),
        Figure("Crown", holder),
        Figure("Submissions", Text(counts)),
    ]


def notice(overview: views.Overview) -> Text | None:
    if overview.season is None:
        return Text("The competition hasn't opened: its daemon has never run.", "yellow")
    if overview.challenger_id is None:
        return None
    challenger = literal(overview.challenger_id, width=32)
    if overview.crown is None:
        return Text.assemble("Audit pending: ", challenger, " for the crown.", style="yellow")
    return Text.assemble("Title match pending: ", challenger, " against the crown.", style="yellow")


def validator_state(stats: views.ValidatorStats) -> Text:
    if not stats.online:
        return Text("● daemon offline", "bold red")
    if (current := stats.current_evaluation) is None:
        if stats.paused:
            return Text.assemble(("● paused ", "bold yellow"), literal(stats.paused.reason, "dim"))
        if not any(host.state is views.HostState.IDLE for host in stats.hosts):
            return Text("● no host is ready", "bold yellow")
        return Text("● idle", "bold green")
    miner = literal(current.miner_hotkey, width=14)
    phase = literal(f"({current.phase})" if current.phase else "", "dim", 40)
    return Text.assemble(("● running ", "bold cyan"), miner, " ", phase)


def validator(stats: views.ValidatorStats, queue: views.QueueStats) -> list[Figure]:
    judged = stats.finished_count + stats.failed_count
    wait = queue.avg_wait_time_seconds
    waited = duration(wait if wait or judged or stats.running_count else None)
    return [
        Figure("Queue", Text(f"{stats.queued_count:,} waiting, {stats.running_count:,} running")),
        Figure("Judged", Text(f"{stats.finished_count:,} finished, {stats.failed_count:,} failed")),
        Figure("Mean wait", Text(waited)),
        Figure("Last hour", Text(_runs(stats.evaluations_completed_1h))),
        Figure("Success", literal(stats.success_rate if judged else NO_VALUE, width=12)),
        Figure("Uptime", literal(stats.uptime if stats.online else NO_VALUE, width=16)),
    ]


def submission(view: views.SubmissionView) -> list[Figure]:
    state = status(view)
    if view.queue_position:
        state = Text.assemble(state, f", number {view.queue_position} in the queue")
    elif view.phase:
        state = Text.assemble(state, " (", literal(view.phase, width=40), ")")
    if view.held and not view.disqualified:
        state = Text.assemble(state, ": off the leaderboard until the operator has looked at it")
    score = percent(view.final_score, "bold")
    if view.final_score is not None:
        score = Text.assemble(score, " MFU, the low median of its runs")
    miner = Text.assemble(
        literal(view.miner_hotkey, "bold", 64),
        ("   dp×tp×pp ", "dim"),
        layout(view.strategy),
        ("   received ", "dim"),
        moment(view.created_at),
    )
    figures = [Figure("Miner", miner), Figure("Status", state), Figure("Score", score)]
    if view.crowned:
        figures.append(Figure("Crown", Text(f"{CROWN} held by this file", "bold yellow")))
    if match := view.title_match:
        against = literal(f", against {match.holder_id}" if match.holder_id else "", width=48)
        figures.append(Figure("Title match", Text.assemble(match_progress(match), against)))
    if view.error_message:
        figures.append(Figure("Reason", literal(view.error_message, "red")))
    return figures


def lines(figures: list[Figure]) -> Text:
    width = max(len(figure.label) for figure in figures) + 2
    return Text("\n").join(
        Text.assemble((label.ljust(width), "dim"), value) for label, value in figures
    )


def _runs(count: int) -> str:
    return "1 run" if count == 1 else f"{count:,} runs"
