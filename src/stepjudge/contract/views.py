"""What the API answers. Crusades' dashboards read these fields: add some, but rename none.

Where Crusades has a plain number, "no value" is 0, and a count or `crown` tells the two apart.
"""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, Field

from stepjudge.contract.verdict import Check, Verdict


class Status(StrEnum):
    PENDING = "pending"
    VALIDATING = "validating"
    EVALUATING = "evaluating"
    FINISHED = "finished"
    FAILED_VALIDATION = "failed_validation"
    FAILED_EVALUATION = "failed_evaluation"
    ERROR = "error"


RUNNING = (Status.VALIDATING, Status.EVALUATING)
WAITING = (Status.PENDING, *RUNNING)
REJECTED = (Status.FAILED_VALIDATION, Status.FAILED_EVALUATION)


class ReignStart(StrEnum):
    FIRST = "first"
    """There was no holder to beat."""
    MATCH = "match"
    RESTORED = "restored"
    SCORE = "score"
    """Under the rules of schema 0002, by which a score alone could take the crown."""


class ReignEnd(StrEnum):
    BEATEN = "beaten"
    REMOVED = "removed"
    """The holder was held, disqualified or rejected."""
    RETURNED = "returned"
    """To an earlier file, whose hold or disqualification was undone."""
    ANNULLED = "annulled"
    """Its title match was played on a faulty host."""


class Health(BaseModel):
    status: Literal["healthy"] = "healthy"


class Readiness(BaseModel):
    ready: bool
    problems: list[str]


class Paused(BaseModel):
    since: datetime
    reason: str
    uploads: bool = Field(description="Whether uploads are refused too.")


class Refusal(BaseModel):
    error_code: str
    detail: str
    retry_after_seconds: int | None = Field(None, description="Null if waiting won't help.")
    submission_id: str | None = Field(None, description="Your own earlier copy of this file.")


class Entry(BaseModel):
    submission_id: str
    miner_hotkey: str
    miner_uid: int
    final_score: float | None = Field(description="MFU in percent: the runs' low median.")
    created_at: datetime
    strategy: dict[str, int] = Field(description="As declared.")


class LeaderboardEntry(Entry):
    rank: int
    num_evaluations: int
    crowned: bool = Field(False, description="Rank 1 has no crown until it has passed the audit.")


class RecentEntry(Entry):
    status: Status
    error: str | None
    held: bool = Field(description="Off the leaderboard until the operator has looked at it.")
    disqualified: bool


class MatchStage(StrEnum):
    DUE = "due"
    PAIRS = "pairs"
    AUDIT = "audit"
    WON = "won"
    LOST = "lost"
    INTERRUPTED = "interrupted"
    """One of the two was removed or rejudged, or an earlier file has become the challenger."""


class TitleMatchView(BaseModel):
    stage: MatchStage
    holder_id: str | None = Field(description="Null with no holder to beat: it is only audited.")
    gain: float | None = Field(None, description="Its median lead in the pairs, as a fraction.")
    pairs_played: int = 0
    max_pairs: int
    audits_played: int = 0


class SubmissionView(RecentEntry):
    code_hash: str
    spec_version: int = Field(description="The season's number.")
    updated_at: datetime
    error_code: str | None
    error_message: str | None
    queue_position: int | None = Field(description="1 is next. Null unless it is waiting.")
    phase: str | None = Field(description="What its run is doing now.")
    crowned: bool = False
    title_match: TitleMatchView | None = Field(None, description="Its latest as the challenger.")
    bucket_path: str = Field("", description="The route of its code.")
    payment_verified: bool = Field(True, description="There is no fee, so none is ever owed.")


class Evaluation(BaseModel):
    evaluation_id: str
    submission_id: str
    mfu: float
    tokens_per_second: float
    total_tokens: int
    wall_time_seconds: float
    success: bool
    error: str | None
    created_at: datetime
    error_code: str | None
    checks: list[Check]
    host: str
    round: int = Field(description="1, and one more for each rejudging.")
    title_rerun: bool = Field(description="It decided the crown, and is no part of the score.")
    audit: bool = Field(False, description="It was the last step of a title match.")
    evaluator_hotkey: str = Field("", description="The same as `host`.")


class CodeView(BaseModel):
    code: str
    code_hash: str
    code_content: str = Field("", description="The same as `code`.")


class Run(BaseModel):
    round: int
    title_rerun: bool
    audit: bool = False
    verdict: Verdict


class Diagnosis(SubmissionView):
    file_name: str
    held_because: str | None
    disqualified_because: str | None
    review: dict[str, str] | None
    runs: list[Run]


class Holder(BaseModel):
    submission_id: str
    miner_hotkey: str
    score: float
    since: datetime


class Crown(BaseModel):
    """One reign."""

    submission_id: str
    miner_hotkey: str
    final_score: float = Field(description="As it was when the reign began.")
    since: datetime
    until: datetime | None = Field(description="Null for the season's last holder.")
    season: int
    gain: float = Field(description="Over the holder that it beat, as a fraction.")
    began_by: ReignStart
    ended_by: ReignEnd | None


class SeasonView(BaseModel):
    season: int
    current: bool
    hardware: str | None
    link: str
    total_submissions: int
    crown: Holder | None


class Overview(BaseModel):
    submissions_24h: int = 0
    current_top_score: float = Field(0, description="The crown holder's.")
    mfu_to_beat: float = 0
    adaptive_threshold: float = Field(0, description="A fraction, as decayed by now.")
    score_improvement_24h: float = Field(0, description="In percent of the top score a day ago.")
    total_submissions: int = 0
    active_miners: int = Field(0, description="Those who submitted in the last 24 hours.")
    crown: Holder | None = None
    challenger_id: str | None = Field(None, description="Its title match or audit is under way.")
    season: int | None = None


class CurrentEvaluation(BaseModel):
    submission_id: str
    miner_uid: int
    miner_hotkey: str
    phase: str | None


class HostState(StrEnum):
    IDLE = "idle"
    RUNNING = "running"
    BUSY = "busy"
    CHECKING = "checking"
    OUT = "out"
    OFFLINE = "offline"


class HostFacts(BaseModel):
    """What its last check found."""

    hardware: str | None = None
    sandbox: str | None = None
    image: str | None = None
    software: str | None = None
    link: str | None = None
    link_bytes_per_second: float | None = None
    known_file_seconds: float | None = None


class HostView(HostFacts):
    name: str
    state: HostState
    reason: str | None = Field(description="Why it takes no jobs.")
    checked_at: datetime | None
    current_evaluation: CurrentEvaluation | None


class Counts(BaseModel):
    queued_count: int
    running_count: int
    finished_count: int
    failed_count: int


class ValidatorStats(Counts):
    status: Literal["running", "idle"]
    online: bool = Field(description="Whether the daemon has been heard from lately.")
    evaluations_completed_1h: int
    current_evaluation: CurrentEvaluation | None
    uptime: str
    success_rate: str
    hosts: list[HostView]
    paused: Paused | None = None


class QueueStats(Counts):
    pending_count: int
    avg_wait_time_seconds: float = Field(description="From receipt to the first run.")
    avg_score: float


class HistoryPoint(BaseModel):
    submission_id: str
    mfu: float = Field(description="The best score so far.")
    timestamp: datetime


class ThresholdStats(BaseModel):
    current_threshold: float = 0
    decayed_threshold: float = 0
    last_improvement: float = 0
    updated_at: datetime | None = None
    last_update_block: int = Field(0, description="`updated_at`, in `block_time`s since 1970.")
