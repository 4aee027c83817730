"""`stepjudge plan`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from stepjudge.cli import common
from stepjudge.contract.errors import ErrorCode


def plan(
    hparams: common.HparamsName = common.DEFAULT_HPARAMS,
    link: common.LinkProfile = None,
    gpu: common.Gpu = None,
    write: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the best as a new submission.")
    ] = None,
    sandbox: common.SandboxName = "auto",
    num_gpus: common.Ranks = None,
    as_json: common.Json = False,
) -> None:
    """Estimate every layout, schedule and micro-batch size of the toolkit, and rank them."""
    from stepjudge.cli.render.plan import plan_as_json, print_plan
    from stepjudge.cli.render.progress import showing_phases
    from stepjudge.planner.dry_run import DryRuns
    from stepjudge.planner.plan import make_plan

    with common.reporting(as_json):
        settings = common.read_hparams(hparams, num_gpus, link)
        if write and (write.exists() or not write.parent.is_dir()):
            raise ErrorCode.invalid_option(f"--write needs a new file in a folder, not {write}.")
        with DryRuns(settings, sandbox, gpu, common.say) as runs, showing_phases(0) as on_phase:
            result = make_plan(runs, on_phase)
    if as_json:
        print(json.dumps(plan_as_json(result)), flush=True)
    else:
        print_plan(result)
    if not result.layouts or not result.layouts[0].estimate.fits:
        common.say("No layout fits this benchmark.")
        raise typer.Exit(1)
    if write:
        with common.reporting(), write.open("x", encoding="utf-8") as file:
            file.write(result.layouts[0].candidate.source(settings).text)
        common.say(f"Wrote {write}: {result.layouts[0].candidate}.")
