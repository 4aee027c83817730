"""`stepjudge fetch`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stepjudge.cli import common
from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.text import one_line, plain

if TYPE_CHECKING:
    from stepjudge.client import Client
    from stepjudge.contract.source import Source
    from stepjudge.contract.views import SubmissionView

IdOrLeader = Annotated[
    str, typer.Argument(metavar="ID", help="The submission, or `leader` for the crown's holder.")
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Instead of train_ID.py.", readable=False),
]


def fetch(
    identity: IdOrLeader,
    output: Output = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a file that differs.")] = False,
    url: common.Url = common.DEFAULT_URL,
    as_json: common.Json = False,
) -> None:
    """Save a submission's published code, and print its path. Read it before you run it."""
    from stepjudge.client import Client

    with common.reporting(as_json):
        view, source = download(Client(url), identity)
        path = output or Path(source.name)
        _save(path, source.text.encode(), force)
    if as_json:
        print(json.dumps(view.model_dump(mode="json") | {"path": str(path)}))
    else:
        common.say(f"Fetched {credit(view)}.")
        print(plain(str(path)))


def download(client: "Client", identity: str) -> "tuple[SubmissionView, Source]":
    from stepjudge.client import submission_path
    from stepjudge.contract.source import Source
    from stepjudge.contract.views import CodeView, Overview, SubmissionView

    if identity == "leader":
        if (crown := client.get("/api/stats/overview", Overview).crown) is None:
            raise ErrorCode.not_found("Nobody holds the crown yet. `stepjudge board` lists IDs.")
        identity = crown.submission_id
    path = submission_path(identity)
    view, code = client.get(path, SubmissionView), client.get(f"{path}/code", CodeView).code
    source = Source(f"train_{identity}.py", code)  # Decoded again, it could change or be too long.
    if source.sha256 != view.code_hash:
        raise ErrorCode.unreachable(f"{client.url} sent code that doesn't match its hash.")
    return view, source


def credit(view: "SubmissionView") -> str:
    score = "no score" if view.final_score is None else f"MFU {view.final_score:.2f}%"
    return f"{one_line(view.submission_id)} by {one_line(view.miner_hotkey)}, with {score}"


def _save(path: Path, data: bytes, force: bool) -> None:
    try:
        try:
            with path.open("xb") as file:
                file.write(data)
        except FileExistsError:
            if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
                return
            if not force:
                message = f"{path} exists, and differs. Pass --force, or another --output."
                raise ErrorCode.invalid_option(message) from None
            path.write_bytes(data)
    except OSError as error:
        raise ErrorCode.invalid_option(f"Can't write to {path}: {error.strerror}.") from None
