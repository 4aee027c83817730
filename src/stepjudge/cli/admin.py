"""`stepjudge admin`: the operator's commands. They work on the database, served or not."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stepjudge.cli import common, operating
from stepjudge.contract.text import plain

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

app = typer.Typer(help="Manage a competition's miners and submissions.", no_args_is_help=True)
for command in operating.COMMANDS:
    app.command()(command)

Name = Annotated[str, typer.Argument(metavar="NAME")]


@contextmanager
def _writing(hparams: str, as_json: bool = False, create: bool = False) -> Iterator["Session"]:
    with operating.opened(hparams, as_json, create) as store, store.writing() as session:
        yield session


@app.command()
def add_miner(
    name: Name, hparams: common.HparamsName = common.DEFAULT_HPARAMS, as_json: common.Json = False
) -> None:
    """Print a new miner's token. It is stored hashed, and can't be shown again."""
    from stepjudge.validator import miners

    with _writing(hparams, as_json, create=True) as session:
        miner, token = miners.add_miner(session, name)
        operating.note(session, "add_miner", miner.name)
    fields = {"miner_hotkey": miner.name, "miner_uid": miner.uid, "token": token}
    print(json.dumps(fields) if as_json else token)


@app.command()
def revoke(name: Name, hparams: common.HparamsName = common.DEFAULT_HPARAMS) -> None:
    """End a miner's token, and take its waiting files out of the queue. Its scores stay."""
    from stepjudge.validator import miners

    with _writing(hparams) as session:
        operating.note(session, "revoke", name)
        miners.revoke(session, name)
    print(f"The token of {name} is revoked.")


@app.command()
def rejudge(identity: common.Id, hparams: common.HparamsName = common.DEFAULT_HPARAMS) -> None:
    """Judge a submission again. Its earlier runs are kept."""
    from stepjudge.validator import admin

    with _writing(hparams) as session:
        operating.note(session, "rejudge", identity)
        admin.rejudge(session, identity)
    print(f"{identity} is queued.")


@app.command()
def disqualify(
    identity: common.Id,
    reason: Annotated[str, typer.Option(help="Its miner sees this.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Let it compete again.")] = False,
    hparams: common.HparamsName = common.DEFAULT_HPARAMS,
) -> None:
    """Take a submission off the leaderboard, and work out the crown without it."""
    from stepjudge.validator import admin

    with _writing(hparams) as session:
        operating.note(session, "disqualify", identity, reason=reason, undo=undo)
        admin.disqualify(session, identity, None if undo else reason)
    print(f"{identity} {'competes again' if undo else 'is disqualified'}.")


@app.command()
def held(hparams: common.HparamsName = common.DEFAULT_HPARAMS) -> None:
    """List the submissions that a flag holds for your decision."""
    from stepjudge.validator import admin

    with _writing(hparams) as session:
        lines = [
            f"{entry.id}  {entry.miner.name}  {' '.join((entry.held or '').split())}"
            for entry in admin.held_submissions(session)
        ]
    print(plain("\n".join(lines)) or "Nothing is held.")


@app.command()
def release(identity: common.Id, hparams: common.HparamsName = common.DEFAULT_HPARAMS) -> None:
    """Let a held submission compete."""
    from stepjudge.validator import admin

    with _writing(hparams) as session:
        operating.note(session, "release", identity)
        admin.release(session, identity)
    print(f"{identity} is released.")


@app.command()
def backup(
    target: Annotated[Path, typer.Argument(metavar="FILE")],
    hparams: common.HparamsName = common.DEFAULT_HPARAMS,
) -> None:
    """Write a consistent copy of the database to a new file."""
    from sqlalchemy.exc import SQLAlchemyError

    from stepjudge.store.backup import back_up, require_records

    with operating.opened(hparams) as store:
        with store.reading() as session:
            require_records(session, store.engine)
        back_up(store.engine, target)
        # A full disk is when a backup is needed most, so the note is not worth a failure.
        with suppress(SQLAlchemyError), store.writing() as session:
            operating.note(session, "backup", file=str(target.absolute()))
    print(plain(f"Backed up to {target}."))
