"""What the screens read from the API. These calls block, and raise a Failure."""

from dataclasses import dataclass
from urllib.parse import quote

from stepjudge.client import Client
from stepjudge.contract import views
from stepjudge.contract.errors import ErrorCode, Failure

LEADERS = 100


@dataclass(frozen=True)
class Standings:
    overview: views.Overview
    validator: views.ValidatorStats
    queue: views.QueueStats
    history: list[views.HistoryPoint]
    leaders: list[views.LeaderboardEntry]
    recent: list[views.RecentEntry]


def fetch_standings(client: Client) -> Standings:
    return Standings(
        client.get("/api/stats/overview", views.Overview),
        client.get("/api/stats/validator", views.ValidatorStats),
        client.get("/api/stats/queue", views.QueueStats),
        client.get("/api/stats/history", list[views.HistoryPoint], limit=100),
        client.get("/leaderboard", list[views.LeaderboardEntry], limit=LEADERS),
        client.get("/api/stats/recent", list[views.RecentEntry], limit=50),
    )


def fetch_submission(client: Client, identity: str) -> views.SubmissionView:
    return client.get(_path(identity), views.SubmissionView)


def fetch_runs(client: Client, identity: str) -> list[views.Evaluation]:
    return client.get(f"{_path(identity)}/evaluations", list[views.Evaluation], limit=1000)


def fetch_code(client: Client, identity: str) -> str | None:
    """None while it is withheld."""
    try:
        return client.get(f"{_path(identity)}/code", views.CodeView).code
    except Failure as failure:
        if failure.code == ErrorCode.code_withheld:
            return None
        raise


def _path(identity: str) -> str:
    return f"/api/submissions/{quote(identity, safe='', errors='replace')}"
