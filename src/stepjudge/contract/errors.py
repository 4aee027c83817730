"""Every failure has a code, which says whose fault it is and what it costs a submission."""

from enum import Enum, StrEnum, auto
from typing import Any, ClassVar


class Owner(StrEnum):
    """Whose fault a failure is."""

    SUBMISSION = "submission"
    OPERATOR = "operator"
    HOST = "host"

    @property
    def exit_code(self) -> int:
        return {Owner.SUBMISSION: 1, Owner.OPERATOR: 2, Owner.HOST: 3}[self]


class Kind(Enum):
    """Whose fault a failure is, whether it rejects the file outright, and what happened."""

    REJECTION = Owner.SUBMISSION, True, "a wrong file or result"
    TOO_SLOW = Owner.SUBMISSION, True, "right work, which a slow host can make too slow"
    CRASH = Owner.SUBMISSION, False, "one lost run, which others can make up for"
    USAGE = Owner.OPERATOR, False, "a wrong command, request or setting"
    HOST_FAULT = Owner.HOST, False, "a fault of the machine, or of the judge"
    SILENCE = Owner.HOST, False, "a host that doesn't answer, or has lost its job"

    def __init__(self, owner: Owner, rejects: bool, meaning: str) -> None:
        self.owner, self.rejects = owner, rejects


class ErrorCode(StrEnum):
    """Call one to get its exception. They are public: add some, but rename none."""

    kind: Kind

    def __new__(cls, name: str, kind: Kind) -> "ErrorCode":
        code = str.__new__(cls, name)
        code._value_, code.kind = name, kind
        return code

    def __call__(self, message: str, **details: Any) -> "Failure":
        exception = next(c for c in Failure.__subclasses__() if c.owner is self.kind.owner)
        return exception(self, message, **details)

    no_code = auto(), Kind.REJECTION
    code_too_large = auto(), Kind.REJECTION
    syntax_error = auto(), Kind.REJECTION
    missing_inner_steps = auto(), Kind.REJECTION
    invalid_strategy = auto(), Kind.REJECTION
    policy_violation = auto(), Kind.REJECTION
    duplicate = auto(), Kind.REJECTION
    too_soon = auto(), Kind.REJECTION
    rate_limited = auto(), Kind.REJECTION
    already_judged = auto(), Kind.REJECTION
    protocol_violation = auto(), Kind.REJECTION
    invalid_return_type = auto(), Kind.REJECTION
    missing_logits = auto(), Kind.REJECTION
    invalid_logits_shape = auto(), Kind.REJECTION
    sequence_truncation = auto(), Kind.REJECTION
    missing_final_state = auto(), Kind.REJECTION
    incomplete_final_state = auto(), Kind.REJECTION
    invalid_final_state_shape = auto(), Kind.REJECTION
    token_count_mismatch = auto(), Kind.REJECTION
    non_finite_result = auto(), Kind.REJECTION
    weight_mismatch = auto(), Kind.REJECTION
    work_missing = auto(), Kind.REJECTION
    logits_mismatch = auto(), Kind.REJECTION
    loss_mismatch = auto(), Kind.REJECTION
    insufficient_params_changed = auto(), Kind.REJECTION
    implausible_mfu = auto(), Kind.REJECTION
    insufficient_mfu = auto(), Kind.TOO_SLOW
    warmup_failed = auto(), Kind.CRASH
    execution_failed = auto(), Kind.CRASH
    deadlock = auto(), Kind.CRASH
    timeout = auto(), Kind.CRASH
    out_of_memory = auto(), Kind.CRASH
    process_limit = auto(), Kind.CRASH
    scratch_full = auto(), Kind.CRASH
    output_limit = auto(), Kind.CRASH
    no_file = auto(), Kind.USAGE
    invalid_option = auto(), Kind.USAGE
    invalid_hparams = auto(), Kind.USAGE
    invalid_home = auto(), Kind.USAGE
    invalid_request = auto(), Kind.USAGE
    model_load_failed = auto(), Kind.USAGE
    data_load_failed = auto(), Kind.USAGE
    no_gpu = auto(), Kind.USAGE
    cannot_rehearse = auto(), Kind.USAGE
    unjudgeable_benchmark = auto(), Kind.USAGE
    database_too_new = auto(), Kind.USAGE
    unauthorized = auto(), Kind.USAGE
    not_allowed = auto(), Kind.USAGE
    not_found = auto(), Kind.USAGE
    not_open = auto(), Kind.USAGE
    not_yours = auto(), Kind.USAGE
    cancelled = auto(), Kind.USAGE
    code_withheld = auto(), Kind.USAGE
    upload_timeout = auto(), Kind.USAGE
    sandbox_failed = auto(), Kind.HOST_FAULT
    docker_failed = auto(), Kind.HOST_FAULT
    gpu_busy = auto(), Kind.HOST_FAULT
    gpu_failed = auto(), Kind.HOST_FAULT
    link_too_slow = auto(), Kind.HOST_FAULT
    reference_failed = auto(), Kind.HOST_FAULT
    check_failed = auto(), Kind.HOST_FAULT
    database_failed = auto(), Kind.HOST_FAULT
    judge_failed = auto(), Kind.HOST_FAULT
    season_changed = auto(), Kind.HOST_FAULT
    no_hosts = auto(), Kind.HOST_FAULT
    busy = auto(), Kind.HOST_FAULT
    paused = auto(), Kind.HOST_FAULT
    board_failed = auto(), Kind.HOST_FAULT
    unreachable = auto(), Kind.SILENCE
    host_lost = auto(), Kind.SILENCE
    unknown_job = auto(), Kind.SILENCE


def kind_of(code: str | None) -> Kind | None:
    """A code that was stored or sent is text, and may be a later release's."""
    return ErrorCode[code].kind if code and code in ErrorCode.__members__ else None


class Failure(Exception):
    """Why an evaluation ended without a score. `details` join the verdict's diagnostics.

    Make one directly only to pass on another program's code, or to give a code a new owner.
    """

    owner: ClassVar[Owner]

    def __init__(self, code: str, message: str, **details: Any) -> None:
        super().__init__(message)
        self.code, self.message, self.details = code, message, details


class SubmissionError(Failure):
    owner = Owner.SUBMISSION


class ConfigError(Failure):
    owner = Owner.OPERATOR


class HostError(Failure):
    """Only evidence from outside a submission raises this."""

    owner = Owner.HOST
