"""`stepjudge history`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepjudge import paths
from stepjudge.cli import common
from stepjudge.contract.errors import ErrorCode

if TYPE_CHECKING:
    from stepjudge.store.models import LocalRun

_LARGEST = 2**31 - 1


def history(
    number: Annotated[
        int | None,
        typer.Argument(metavar="[RUN]", min=1, max=_LARGEST, help="Show this run's verdict."),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=_LARGEST, help="How many to list.")] = 20,
    hparams: common.HparamsName = common.DEFAULT_HPARAMS,
    as_json: common.Json = False,
) -> None:
    """List stored verdicts, newest first, from the database that the hparams name."""
    from stepjudge.cli.render.report import print_verdict
    from stepjudge.store.database import open_database
    from stepjudge.store.history import find_run, recent_runs, verdict_of

    with common.reporting(as_json):
        url = common.read_hparams(hparams).storage.database_url
        with open_database(url, paths.home()) as engine:
            if number is None:
                _print_list(recent_runs(engine, limit), as_json)
            elif (run := find_run(engine, number)) is None:
                raise ErrorCode.invalid_option(f"There is no run {number}.")
            elif as_json:
                print(json.dumps(_fields(run)))
            else:
                print_verdict(run.file_name, verdict_of(run))


def _fields(run: "LocalRun") -> dict[str, Any]:
    return {
        "id": run.id,
        "created_at": run.created_at.isoformat(),
        "file": run.file_name,
        "code_hash": run.code_hash,
        "hparams": run.hparams_name,
        "verdict": run.verdict,
    }


def _print_list(runs: list["LocalRun"], as_json: bool) -> None:
    from rich.console import Console

    from stepjudge.cli.render.report import brief
    from stepjudge.cli.render.tables import literal, new_table
    from stepjudge.store.history import verdict_of

    if as_json:
        print(json.dumps({"runs": [_fields(run) for run in runs]}))
        return
    if not runs:
        print("No runs yet. Judge a file with: stepjudge run FILE")
        return
    table = new_table(">run", "when", "file", "hparams", "link", ">MFU or error")
    for run in runs:
        verdict = verdict_of(run)
        table.add_row(
            str(run.id),
            f"{run.created_at.astimezone():%m-%d %H:%M}",
            literal(run.file_name),
            literal(run.hparams_name.rpartition("/")[2]),
            verdict.diagnostics.link or "",
            brief(verdict),
        )
    Console().print(table)
