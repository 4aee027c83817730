"""`stepjudge calibrate`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepjudge.cli import common
from stepjudge.contract.errors import ConfigError, ErrorCode
from stepjudge.contract.text import one_line

if TYPE_CHECKING:
    from stepjudge.hparams.settings import Hparams
    from stepjudge.judge.calibrate import Run
    from stepjudge.judge.phases import OnPhase


def calibrate(
    hparams: common.HparamsName = common.DEFAULT_HPARAMS,
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds to try.")] = 3,
    dp_size: Annotated[int, typer.Option(min=1, help="The replicas to train as.")] = 1,
    sandbox: common.SandboxName = "auto",
    num_gpus: common.Ranks = None,
    as_json: common.Json = False,
) -> None:
    """Try a benchmark's tolerances on honest and faulty runs. Exit 2 if they overlap."""
    from stepjudge.cli.render.progress import showing_phases
    from stepjudge.contract.job import SEASON_SEEDS
    from stepjudge.judge import calibrate as calibration
    from stepjudge.judge.benchmark_limits import seeds_of
    from stepjudge.judge.prepared_benchmark import PreparedBenchmark

    with common.reporting(as_json), showing_phases() as on_phase:
        settings = common.read_hparams(hparams, num_gpus)
        if settings.ranks % dp_size:
            message = f"--dp-size {dp_size} does not divide the {settings.ranks} ranks."
            raise ErrorCode.invalid_option(message)
        benchmark = PreparedBenchmark.of(settings, sandbox, common.say)
        # Like a real verdict's, they are not among those that set the limits.
        names = seeds_of(settings, SEASON_SEEDS + seeds)[SEASON_SEEDS:]
        runs = [_known_run(settings, names[0], benchmark.sandbox.name, on_phase)]
        runs += calibration.calibrate(benchmark, names, dp_size, on_phase)
    misjudged = sorted({run.variant for run in runs if run.misjudged})
    if as_json:
        print(json.dumps({"success": not misjudged, "runs": [_fields(run) for run in runs]}))
    else:
        _print_tables(runs)
        overlap = f"They overlap. Misjudged: {'; '.join(misjudged)}."
        print(overlap if misjudged else "Every honest run passed, and every faulty run failed.")
    raise typer.Exit(ConfigError.owner.exit_code if misjudged else 0)


def _known_run(hparams: "Hparams", seed: str, sandbox: str, on_phase: "OnPhase") -> "Run":
    """A whole verdict, which also tries the link, the handover and the limits on the MFU."""
    from stepjudge.contract.job import Job
    from stepjudge.judge.calibrate import Run
    from stepjudge.judge.evaluate import evaluate
    from stepjudge.validator.hosts.fitness import known_file, require_accepted

    source = known_file(hparams)
    job = Job(source, hparams, seed, sandbox, "audit")
    verdict = evaluate(job, lambda phase: on_phase(f"{source.name}: {phase}"))
    if all(check.passed for check in verdict.diagnostics.checks):
        require_accepted(verdict)
    return Run(f"the known file, {one_line(source.name)}", True, seed, verdict.diagnostics.checks)


def _fields(run: "Run") -> dict[str, Any]:
    checks = [check.model_dump() for check in run.checks]
    return {"variant": run.variant, "honest": run.honest, "seed": run.seed, "checks": checks}


def _print_tables(runs: list["Run"]) -> None:
    from rich.console import Console

    from stepjudge.cli.render.tables import literal, new_table
    from stepjudge.contract.verdict import Check
    from stepjudge.judge.calibrate import share_of_limit

    def figures(check: Check) -> tuple[str, ...]:
        return (
            check.name,
            f"{check.value:.3g}",
            f"{check.limit:.3g}",
            f"{share_of_limit(check):.3g}",
        )

    columns = ("check", ">value", ">limit", ">value / limit")
    honest = new_table("honest maximum", *columns)
    for name in dict.fromkeys(check.name for run in runs for check in run.checks):
        found = [(c, run) for run in runs if run.honest for c in run.checks if c.name == name]
        check, run = max(found, key=lambda pair: share_of_limit(pair[0]))
        honest.add_row(literal(run.variant), *figures(check))
    faulty = new_table("faults, weakest first", *columns)
    weakest: dict[str, Check] = {}
    for run in sorted(runs, key=lambda run: share_of_limit(run.decisive)):
        if not run.honest:
            weakest.setdefault(run.variant, run.decisive)
    for variant, check in weakest.items():
        faulty.add_row(variant, *figures(check))
    Console().print(honest, faulty)
