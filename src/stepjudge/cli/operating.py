"""The commands of `stepjudge admin` that watch and steer the competition as a whole."""

import getpass
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepjudge import logs
from stepjudge.cli import common
from stepjudge.contract.text import one_line

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from stepjudge.store.transactions import Store


def note(session: "Session", action: str, subject: str = "", **details: object) -> None:
    """Put an operator's action in the trail. If the action fails, so does this."""
    from stepjudge.store.models import utc_now
    from stepjudge.validator import trail

    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = None
    facts = {k: one_line(v, 1000) if isinstance(v, str) else v for k, v in details.items()}
    trail.record(session, f"admin.{action}", one_line(subject, 200), utc_now(), **facts, user=user)


@contextmanager
def opened(hparams: str, as_json: bool = False, create: bool = False) -> Iterator["Store"]:
    """`run` and `history` make a database too, so the wrong state folder may well have one."""
    from stepjudge.store.database import CHECK_THE_PLACE, name_of
    from stepjudge.validator.standings import current_season

    with (
        common.reporting(as_json),
        common.open_store(common.read_hparams(hparams), create=create) as store,
    ):
        with store.reading() as session:
            if current_season(session) is None:
                place = name_of(store.engine)
                common.say(
                    f"Note: no season has opened in {place} yet. "
                    f"Did you mean another database? {CHECK_THE_PLACE}"
                )
        yield store


def pause(
    reason: Annotated[str | None, typer.Option(help="The public sees this.")] = None,
    uploads: Annotated[bool | None, typer.Option(help="Refuse uploads too.")] = None,
    hparams: common.HparamsName = common.DEFAULT_HPARAMS,
    as_json: common.Json = False,
) -> None:
    """Start no more runs. Those that have begun go on, and uploads wait in the queue."""
    from stepjudge.store.models import utc_now
    from stepjudge.validator import pauses
    from stepjudge.validator.judgings import running

    with opened(hparams, as_json) as store, store.writing() as session:
        terms = pauses.pause(session, reason, uploads, utc_now())
        reason, uploads = terms.reason, terms.uploads
        note(session, "pause", reason=reason, uploads=uploads)
        left = len(session.scalars(running()).all())
    what = "Judging and uploads are" if uploads else "Judging is"
    fields = {"paused": True, "uploads": uploads, "running": left}
    print(json.dumps(fields) if as_json else f"{what} paused. Runs that have yet to end: {left}.")


def resume(
    hparams: common.HparamsName = common.DEFAULT_HPARAMS, as_json: common.Json = False
) -> None:
    """End a pause."""
    from stepjudge.validator import pauses

    with opened(hparams, as_json) as store, store.writing() as session:
        note(session, "resume")
        pauses.resume(session)
    print(json.dumps({"paused": False}) if as_json else "The competition goes on.")


def miners(
    hparams: common.HparamsName = common.DEFAULT_HPARAMS, as_json: common.Json = False
) -> None:
    """List the miners, with what each has done in this season."""
    from stepjudge.validator.miner_list import list_miners

    with opened(hparams, as_json) as store, store.reading() as session:
        found = list_miners(session)
    if as_json:
        print(json.dumps({"miners": found}))
        return
    rows = [
        (
            *(miner[key] for key in ("miner_uid", "miner_hotkey")),
            "revoked" if miner["revoked"] else "live",
            *(miner[key] for key in ("submissions", "waiting")),
            _percent(miner["best_score"]),
            (miner["submitted_at"] or "-")[:19],
        )
        for miner in found
    ]
    heads = "UID", "Name", "Token", "Files", "Waiting", "Best MFU", "Last upload (UTC)"
    print(_table(heads, rows) if rows else "There are no miners.")


def trail(
    kind: Annotated[str | None, typer.Option(help="Only this kind. `admin` is all yours.")] = None,
    subject: Annotated[str | None, typer.Option(help="A submission, miner or host.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="The latest so many.")] = 50,
    after: Annotated[
        int | None, typer.Option(min=0, max=2**31 - 1, metavar="ID", help="Page on from this one.")
    ] = None,
    hparams: common.HparamsName = common.DEFAULT_HPARAMS,
    as_json: common.Json = False,
) -> None:
    """Show the stored record of uploads, verdicts, crowns, hosts and admin actions."""
    from stepjudge.validator.trail import read

    with opened(hparams, as_json) as store, store.reading() as session:
        events = read(session, kind, subject, after, limit)
    if as_json:
        print(json.dumps({"events": [event.as_json() for event in events]}))
        return
    lines = (
        f"{e.id}  {e.at:%Y-%m-%d %H:%M:%S}  {logs.spell(e.kind, e.subject, e.details)}"
        for e in events
    )
    print("\n".join(lines) or "The trail has no such event.")


def rejudge_season(
    preview: Annotated[bool, typer.Option("--preview", help="Only say what it would do.")] = False,
    hparams: common.HparamsName = common.DEFAULT_HPARAMS,
    as_json: common.Json = False,
) -> None:
    """Judge every submission of the current season again. Earlier runs are kept."""
    from stepjudge.validator import season_rejudging

    with opened(hparams, as_json) as store:
        with store.reading() as session:
            plan = season_rejudging.plan(session)
        if not preview:
            with store.writing() as session:
                note(session, "rejudge_season", f"season-{plan.season}", files=len(plan.queued))
            season_rejudging.carry_out(store, plan)
    runs = len(plan.queued) * plan.runs_each
    seconds = None if plan.seconds_per_run is None else round(runs * plan.seconds_per_run)
    rows = [(entry.id, entry.miner.name, entry.status, entry.score) for entry in plan.queued]
    if as_json:
        keys = "submission_id", "miner_hotkey", "status", "final_score"
        lists = {
            "queued": [dict(zip(keys, row, strict=True)) for row in rows],
            "skipped": [{"submission_id": i, "reason": why} for i, why in plan.skipped.items()],
        }
        totals = {"season": plan.season, "preview": preview, "runs": runs, "host_seconds": seconds}
        print(json.dumps(totals | lists))
        return
    if rows:
        print(_table(("ID", "Miner", "Status", "MFU"), [(*r[:3], _percent(r[3])) for r in rows]))
    for identity, why in plan.skipped.items():
        print(f"{identity} is left out. {why}")
    cost = f", or about {timedelta(seconds=seconds)} of one host's time" if seconds else ""
    done = "would be queued" if preview else "are queued"
    print(f"{len(rows)} files of season {plan.season} {done}: up to {runs} runs{cost}.")


def _percent(score: float | None) -> str:
    return "-" if score is None else f"{score:.2f}%"


def _table(heads: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Never wrapped or cut, since a name or an id is there to be copied."""
    cells = [list(map(str, row)) for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


COMMANDS = pause, resume, miners, trail, rejudge_season
