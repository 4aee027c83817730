"""`stepjudge compare`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepjudge.cli import common

if TYPE_CHECKING:
    from stepjudge.contract.verdict import Verdict


def compare(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="The submissions.", readable=False)
    ],
    links: Annotated[
        list[str] | None,
        typer.Option(
            "--link", metavar="PROFILE", help="Once for each link.  [default: the benchmark's]"
        ),
    ] = None,
    hparams: common.HparamsName = common.DEFAULT_HPARAMS,
    sandbox: common.SandboxName = "auto",
    seed: common.Seed = None,
    num_gpus: common.Ranks = None,
    as_json: common.Json = False,
) -> None:
    """Judge each file on each link, and chart MFU, bytes on the wire and time spent waiting.

    It exits as the worst of its runs would.
    """
    from stepjudge.cli.render.comparison import print_comparison
    from stepjudge.cli.render.progress import showing_phases
    from stepjudge.contract.job import Job
    from stepjudge.contract.source import read_source
    from stepjudge.judge.evaluate import evaluate

    wanted: list[str | None] = [*links] if links else [None]
    with common.reporting(as_json):
        benchmarks = [common.read_hparams(hparams, num_gpus, link) for link in wanted]
        sources = {str(file): read_source(file) for file in files}
    runs = []
    for settings in {benchmark.link: benchmark for benchmark in benchmarks}.values():
        for path, source in sources.items():
            common.say(f"{path} on {settings.link}")
            job = Job(source, settings, common.seed_for(settings, seed), sandbox, "profile")
            with showing_phases() as on_phase:
                runs.append((path, job, evaluate(job, on_phase)))
    rows = [_row(path, job.hparams.link, verdict) for path, job, verdict in runs]
    if as_json:
        print(json.dumps({"runs": rows}), flush=True)
    else:
        print_comparison(rows)
    for _, job, verdict in runs:
        common.store_run(job, hparams, verdict)
    raise typer.Exit(max(verdict.exit_code for _, _, verdict in runs))


def _row(path: str, link: str, verdict: "Verdict") -> dict[str, Any]:
    notes = verdict.diagnostics
    ranks = {row.rank for row in notes.ledger}
    # Only a link with a rate is sure to carry all of NCCL's traffic through the kernel's counter.
    counted = notes.communication.get("link_bytes")
    needed = sum(row.sent_bytes for row in notes.ledger)
    estimated = counted is None or counted < needed
    return {
        "file": path,
        "link": notes.link or link,
        **verdict.model_dump(include={"success", "error_code", "error", "wall_time_seconds"}),
        "mfu": verdict.mfu if verdict.success else None,
        "wire_bytes": needed if estimated else counted,
        "wire_bytes_estimated": estimated,
        "wait_seconds": sum(row.wait_seconds or 0 for row in notes.ledger) / max(1, len(ranks)),
        "notices": notes.notices,
    }
