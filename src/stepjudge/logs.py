"""The log of the commands that keep running: as text, or as one JSON object to a line."""

import json
import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum, auto

from stepjudge.contract.text import plain

log = logging.getLogger("stepjudge")


class Level(StrEnum):
    DEBUG = auto()
    INFO = auto()
    WARNING = auto()
    ERROR = auto()


class Form(StrEnum):
    TEXT = auto()
    JSON = auto()


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


def start(level: Level, form: Form) -> logging.Logger:
    """Libraries stay at warnings: httpx would log the webhook's URL."""
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonFormatter() if form is Form.JSON else text)
    handler.setLevel(level.name)
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    log.setLevel(level.name)
    return log


def is_json() -> bool:
    return any(isinstance(handler.formatter, _JsonFormatter) for handler in logging.root.handlers)


def spell(kind: str, subject: str, details: Mapping[str, object]) -> str:
    """One line, in which no value can pass for another field or another line."""
    facts = (
        f"{key}={json.dumps(round(value, 4) if isinstance(value, float) else value)}"
        for key, value in details.items()
        if value is not None
    )
    return plain(" ".join(filter(None, [kind, subject, *facts])))


def log_event(
    kind: str,
    subject: str,
    details: Mapping[str, object],
    level: int = logging.INFO,
    **more: object,
) -> None:
    fields = {"kind": kind, "subject": subject, "details": details, **more}
    log.log(level, "%s", spell(kind, subject, details), extra={"fields": fields})
