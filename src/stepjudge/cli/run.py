"""`stepjudge run`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from stepjudge import paths
from stepjudge.cli import common
from stepjudge.contract.errors import ErrorCode

if TYPE_CHECKING:
    from stepjudge.contract.verdict import Verdict
    from stepjudge.protocol.messages import Mode

_HPARAMS = "The benchmark's settings.  [default: cpu, or with --rehearse, rehearsal]"


def run(
    file: common.File,
    hparams: Annotated[str | None, typer.Option(metavar="NAME|PATH|URL", help=_HPARAMS)] = None,
    sandbox: common.SandboxName = "auto",
    link: common.LinkProfile = None,
    seed: common.Seed = None,
    num_gpus: common.Ranks = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Show where each rank's time went. Unranked.")
    ] = False,
    rehearse: Annotated[
        bool, typer.Option("--rehearse", help="Try a file written for CUDA on CPU ranks. No score.")
    ] = False,
    evaluator: common.Evaluator = None,
    as_json: common.Json = False,
    audit: Annotated[
        bool, typer.Option("--audit", help="Also check that every token of every step was trained.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Find the first wrong step and module. Unranked.")
    ] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Judge it again whenever it is saved, until Ctrl-C.")
    ] = False,
    compile_cache: Annotated[
        bool, typer.Option("--compile-cache", help="Keep compiled kernels between runs. Unranked.")
    ] = False,
) -> None:
    """Judge a file, print the verdict and store it.

    Exit 0: accepted. 1: the file's fault. 2: usage or configuration. 3: the host's fault.
    """
    from stepjudge.cli.render.progress import showing_phases
    from stepjudge.cli.render.report import print_verdict
    from stepjudge.cli.render.timeline import save_trace
    from stepjudge.cli.watching import judge_each_save
    from stepjudge.contract.job import Job
    from stepjudge.contract.source import read_source
    from stepjudge.fleet.evaluators.http import HttpHost
    from stepjudge.judge.evaluate import evaluate
    from stepjudge.judge.rehearsal import rehearsal_hparams
    from stepjudge.judge.start import HeadStart

    if hparams is None:
        hparams = "rehearsal" if rehearse else common.DEFAULT_HPARAMS
    with common.reporting(as_json):
        mode = _mode({"rehearse": rehearse, "profile": profile, "audit": audit, "explain": explain})
        settings = common.read_hparams(hparams, num_gpus, link)
        source = read_source(file)
        if watch and (evaluator or rehearse):
            raise ErrorCode.invalid_option("--watch goes with neither --evaluator nor --rehearse.")
        if compile_cache and evaluator:
            raise ErrorCode.invalid_option("--compile-cache is for this machine, not --evaluator.")
        if rehearse:
            settings = rehearsal_hparams(source, settings)
        home, head_start = paths.home(), HeadStart(compile_cache=compile_cache)
        here = partial(evaluate, head_start=head_start)
        judge = here if evaluator is None else HttpHost(evaluator, common.say).judge_once
    job = Job(source, settings, common.seed_for(settings, seed), sandbox, mode)

    def report(job: Job, verdict: "Verdict") -> None:
        save_trace(verdict.diagnostics, source.name, home / "traces")
        # Printed first: a database that fails must not cost the verdict too.
        if as_json:
            print(verdict.model_dump_json(), flush=True)
        else:
            print_verdict(source.name, verdict)
        common.store_run(job, hparams, verdict)

    with showing_phases() as on_phase:
        verdict = judge(job, on_phase)
    report(job, verdict)
    if watch:
        with common.reporting(as_json):
            judge_each_save(file, job, head_start, report)
    raise typer.Exit(verdict.exit_code)


def _mode(asked: "dict[Mode, bool]") -> "Mode":
    modes = [mode for mode, wanted in asked.items() if wanted]
    if len(modes) > 1:
        raise ErrorCode.invalid_option(f"--{modes[0]} can't go with --{modes[1]}. Run each alone.")
    return modes[0] if modes else "score"
