"""What a worker and its callers say to each other. It is all JSON."""

import os
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.job import CALIBRATION_TIMEOUTS, REPLAY_TIMEOUTS, SEASON_SEEDS, Job
from stepjudge.contract.verdict import Verdict
from stepjudge.contract.views import Health
from stepjudge.hparams.file import parse_hparams, unused_keys

HOLD_SECONDS = 5
"""How long a worker holds a question about a job that has nothing new."""
# For what the judge's own deadlines don't cover: fetching assets, and starting sandboxes.
_SPARE_SECONDS = 3 * 3600


class Order(BaseModel):
    # An older worker must not judge a job of which it understands only a part.
    model_config = ConfigDict(extra="forbid")

    job_id: Annotated[str, Field(pattern=r"^[0-9A-Za-z_-]{16,64}$")]
    """The caller's choice, so that it can post again when it missed the answer."""
    job: Job

    @classmethod
    def of(cls, job_id: str, job: Job) -> Self:
        """It leaves out the settings that a judge doesn't read and that may hold a secret."""
        private = {"storage", "review", "known_file", "notes", *unused_keys(job.hparams)}
        hparams = parse_hparams(job.hparams.model_dump(mode="json", exclude=private), "the job")
        return cls(job_id=job_id, job=replace(job, hparams=hparams))

    @property
    def allowed_seconds(self) -> float:
        """The file's run and the reference each have an eval_timeout.

        Limits that aren't given take a reference, a calibration run and a replay for each seed.
        An explanation adds three traced runs, and then compares them.
        """
        job, hparams = self.job, self.job.hparams
        replay = REPLAY_TIMEOUTS * (job.mode == "audit")
        seeds = SEASON_SEEDS * hparams.ranks if job.limits == "measure" else int(not job.limits)
        runs = 2 + replay + seeds * (1 + CALIBRATION_TIMEOUTS + replay)
        runs += 5 * (job.mode == "explain")
        return runs * hparams.eval_timeout + hparams.ready_timeout + _SPARE_SECONDS

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the body"
            raise ErrorCode.invalid_request(
                f"{place}: {first['msg']}. Do both ends run the same release of stepjudge?"
            ) from None


class Receipt(BaseModel):
    job_id: str


class Stopping(BaseModel):
    known: bool


class Progress(BaseModel):
    status: Literal["pending", "done", "failed"] = "pending"
    """`done` if the file was accepted or rejected, and `failed` if it could not be judged."""
    phase: str = ""
    result: Verdict | None = None

    @classmethod
    def ended(cls, verdict: Verdict) -> Self:
        return cls(status="failed" if verdict.exit_code > 1 else "done", result=verdict)


class WorkerHealth(Health):
    busy: bool


def read_token() -> str:
    token = os.environ.get("EVAL_AUTH_TOKEN", "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ErrorCode.unauthorized(
            "Set EVAL_AUTH_TOKEN to the worker's token, in plain ASCII. "
            "`openssl rand -hex 32` makes one."
        )
    return token
