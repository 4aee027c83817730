"""`stepjudge compare`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepjudge import paths
from stepjudge.cli import common

if TYPE_CHECKING:
    from collections.abc import Iterator

    from stepjudge.contract.job import Job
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
    repeat: Annotated[
        int, typer.Option(metavar="N", min=1, help="Rounds, to tell a small lead from noise.")
    ] = 1,
) -> None:
    """Judge each file on each link, and chart MFU, bytes on the wire and time spent waiting.

    It exits as the worst of its runs would.
    """
    from stepjudge.cli.render.comparison import print_comparison
    from stepjudge.contract.job import Job
    from stepjudge.contract.source import read_source
    from stepjudge.planner.ranking import rank_files

    wanted: list[str | None] = [*links] if links else [None]
    with common.reporting(as_json):
        benchmarks = [common.read_hparams(hparams, num_gpus, link) for link in wanted]
        sources = {str(file): read_source(file) for file in files}
        traces = paths.home() / "traces"
    runs, rows, rankings = [], [], []
    for settings in {benchmark.link: benchmark for benchmark in benchmarks}.values():
        own_seed = common.seed_for(settings, seed)
        jobs = {path: Job(s, settings, own_seed, sandbox, "profile") for path, s in sources.items()}
        own = list(_rounds(jobs, repeat, traces))
        link = next(filter(None, (v.diagnostics.link for _, _, v in own)), settings.link)
        failed = {path for path, _, verdict in own if not verdict.success}
        mfus = {
            path: [v.mfu for p, _, v in own if p == path] for path in jobs if path not in failed
        }
        runs += own
        rows += [_row(path, link, verdict) for path, _, verdict in own]
        rankings.append(rank_files(link, mfus, settings.device))
    if as_json:
        print(json.dumps({"runs": rows, "ranking": [r.model_dump() for r in rankings]}), flush=True)
    else:
        print_comparison(rows, rankings)
        common.say(f"The runs' traces are in {traces}.")
    for _, job, verdict in runs:
        common.store_run(job, hparams, verdict)
    raise typer.Exit(max(verdict.exit_code for _, _, verdict in runs))


def _rounds(
    jobs: "dict[str, Job]", rounds: int, traces: Path
) -> "Iterator[tuple[str, Job, Verdict]]":
    """The order turns round each time, so that a machine's drift favours no file."""
    from stepjudge.cli.render.progress import showing_phases
    from stepjudge.cli.render.timeline import save_trace
    from stepjudge.judge.evaluate import evaluate

    order = list(jobs)
    for number in range(1, rounds + 1):
        for path in order.copy():
            job = jobs[path]
            common.say(f"{path} on {job.hparams.link}" + f", round {number}" * (rounds > 1))
            with showing_phases() as on_phase:
                verdict = evaluate(job, on_phase)
            save_trace(verdict.diagnostics, job.source.name, traces)
            yield path, job, verdict
            if not verdict.success:
                order.remove(path)
        order.reverse()


def _row(path: str, link: str, verdict: "Verdict") -> dict[str, Any]:
    notes = verdict.diagnostics
    ranks = {row.rank for row in notes.ledger}
    # Only a link with a rate is sure to carry all of NCCL's traffic through the kernel's counter.
    counted = notes.communication.get("link_bytes")
    needed = sum(row.sent_bytes for row in notes.ledger)
    estimated = counted is None or counted < needed
    return {
        "file": path,
        "link": link,
        **verdict.model_dump(include={"success", "error_code", "error", "wall_time_seconds"}),
        "mfu": verdict.mfu if verdict.success else None,
        "wire_bytes": needed if estimated else counted,
        "wire_bytes_estimated": estimated,
        "wait_seconds": sum(row.wait_seconds or 0 for row in notes.ledger) / max(1, len(ranks)),
        "notices": notes.notices,
        "trace": notes.profile.trace if notes.profile else None,
    }
