"""Words that the commands, the board and the page share."""

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.views import Evaluation, MatchStage, RecentEntry, Status, TitleMatchView

_STATUSES = {
    Status.PENDING: "queued",
    Status.FAILED_VALIDATION: "rejected",
    Status.FAILED_EVALUATION: "rejected",
    Status.ERROR: "not judged",
}


def part_of(run: Evaluation) -> str:
    if run.audit:
        return "audit"
    return "title match" if run.title_rerun else f"round {run.round}"


def match_progress(match: TitleMatchView) -> str:
    """Such as "won, +3.10% in 5 pairs"."""
    pairs = f"{match.pairs_played} pair{'s' * (match.pairs_played != 1)}"
    figures = pairs if match.gain is None else f"{match.gain:+.2%} in {pairs}"
    if match.holder_id is None:
        figures = "with no holder to beat"
    elif match.stage is MatchStage.DUE:
        return "due"
    stage = {
        MatchStage.DUE: "due for its audit",
        MatchStage.PAIRS: "under way",
        MatchStage.AUDIT: "being audited",
        MatchStage.LOST: "lost in the audit" if match.audits_played else "lost",
    }.get(match.stage, match.stage.value)
    most = f" of at most {match.max_pairs}" if match.stage is MatchStage.PAIRS else ""
    return f"{stage}, {figures}{most}"


def status_of(entry: RecentEntry) -> str:
    if entry.disqualified:
        return "disqualified"
    if entry.held and entry.status is Status.FINISHED:
        return "held"
    if (entry.error or "").startswith(f"{ErrorCode.cancelled}:"):
        return "cancelled"
    return _STATUSES.get(entry.status, entry.status.value)
