"""`stepjudge submit` and `stepjudge status`."""

import json
import os
import time
from typing import TYPE_CHECKING, Annotated

import typer

from stepjudge.cli import common
from stepjudge.contract.errors import ErrorCode, HostError, Owner
from stepjudge.contract.text import one_line, plain

if TYPE_CHECKING:
    from stepjudge.client import Client
    from stepjudge.contract.views import Diagnosis, SubmissionView

Wait = Annotated[bool, typer.Option("--wait", help="Follow it until it has been judged.")]
OwnId = Annotated[
    str | None, typer.Argument(metavar="[ID]", help="The submission. Without one, list yours.")
]
Limit = Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="How many to list.")]

_POLL_SECONDS = 1
_PATIENCE_SECONDS = 600


def submit(
    file: common.File,
    url: common.Url = common.DEFAULT_URL,
    wait: Wait = False,
    as_json: common.Json = False,
) -> None:
    """Send a file to a validator, with the token in STEPJUDGE_TOKEN."""
    from stepjudge.contract.source import read_source
    from stepjudge.contract.views import SubmissionView

    with common.reporting(as_json):
        client, source = miner_client(url), read_source(file)
        view = client.post(
            "/api/submissions", SubmissionView, source.text.encode(), name=source.name
        )
        common.say(f"Submitted as {view.submission_id}.")
    status(view.submission_id, url, wait, as_json)


def status(
    identity: OwnId = None,
    url: common.Url = common.DEFAULT_URL,
    wait: Wait = False,
    as_json: common.Json = False,
    limit: Limit = 20,
) -> None:
    """Show one of your submissions, with every run's verdict, or list the latest.

    Exit 0: scored, or still waiting. 1: rejected or refused. 2: usage. 3: the validator's fault.
    """
    from stepjudge.client import submission_path
    from stepjudge.contract.views import REJECTED, Diagnosis, Status

    if identity is None:
        _list(url, wait, as_json, limit)
        return
    with common.reporting(as_json):
        client, path = miner_client(url), f"{submission_path(identity)}/diagnosis"
        found = _follow(client, path) if wait else client.get(path, Diagnosis)
    if as_json:
        print(found.model_dump_json())
    else:
        _print(found)
    if found.status in REJECTED or found.disqualified or found.error_code == ErrorCode.cancelled:
        raise typer.Exit(Owner.SUBMISSION.exit_code)
    raise typer.Exit(Owner.HOST.exit_code if found.status is Status.ERROR else 0)


def _list(url: str, wait: bool, as_json: bool, limit: int) -> None:
    from stepjudge.contract.views import SubmissionView
    from stepjudge.tui import sheets
    from stepjudge.tui.once import as_table

    with common.reporting(as_json):
        if wait:
            raise ErrorCode.invalid_option("--wait follows one submission. Give its ID.")
        found = miner_client(url).get("/api/submissions", list[SubmissionView], limit=limit)
    if as_json:
        print(json.dumps({"submissions": [view.model_dump(mode="json") for view in found]}))
    else:
        print(as_table(sheets.own_submissions(found)))


def miner_client(url: str) -> "Client":
    from stepjudge.client import Client

    if not (token := os.environ.get("STEPJUDGE_TOKEN")):
        raise ErrorCode.unauthorized("Set STEPJUDGE_TOKEN to the token from the operator.")
    return Client(url, token)


def _follow(client: "Client", path: str) -> "Diagnosis":
    """The submission is safe on the server, so this rides out a restart."""
    from stepjudge.cli.render.progress import showing_phases
    from stepjudge.contract.views import WAITING, Diagnosis

    shown, heard = "", None
    with showing_phases() as show:
        while True:
            try:
                found, heard = client.get(path, Diagnosis), time.monotonic()
                if found.status not in WAITING or found.disqualified:
                    return found
                state = _state(found)
            except HostError:
                if heard is None or time.monotonic() - heard > _PATIENCE_SECONDS:
                    raise
                state = "the validator doesn't answer; trying again"
            if state != shown:
                show(plain(shown := state))
            time.sleep(_POLL_SECONDS)


def _state(view: "SubmissionView") -> str:
    if view.queue_position:
        return f"number {view.queue_position} in the queue"
    return view.phase or view.status


def _print(found: "Diagnosis") -> None:
    from stepjudge.cli.render.report import print_verdict
    from stepjudge.contract.views import WAITING
    from stepjudge.contract.wording import match_progress

    for number, run in enumerate(found.runs, 1):
        part = "a title match" if run.title_rerun else f"round {run.round}"
        print(f"Run {number}, {'an audit' if run.audit else part}:")
        print_verdict(found.file_name, run.verdict)
        print()
    review, match = found.review or {}, found.title_match
    against = f", against {one_line(match.holder_id)}" if match and match.holder_id else ""
    facts = {
        "Now": _state(found) if found.status in WAITING else None,
        "Score": None if found.final_score is None else f"MFU {found.final_score:.2f}%",
        "Title match": match_progress(match) + against if match else None,
        "Crown": "held by this file" if found.crowned else None,
        "Cause": found.error_code,
        "Review": f"{review.get('outcome')}. {review.get('reason')}" if review else None,
        "Held for the operator": found.held_because,
        "Disqualified": found.disqualified_because,
    }
    lines = [f"{label}: {text}" for label, text in facts.items() if text]
    print(plain("\n".join([f"{found.submission_id}: {found.status}", *lines])))
