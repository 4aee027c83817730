"""`stepjudge tune`."""

import json
import os
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated

import typer

from stepjudge.cli import common
from stepjudge.contract.errors import ErrorCode

if TYPE_CHECKING:
    from stepjudge.hparams.settings import Hparams
    from stepjudge.planner.adviser import Adviser
    from stepjudge.planner.notebook import Attempt, Notebook

_OUT = "Where the best file and the progress go.  [default: FILE's name, with -tuned]"
_ENDPOINT = "An OpenAI-compatible API, such as http://localhost:8000/v1. Its key is OPENAI_API_KEY."


def tune(
    file: common.File,
    budget: Annotated[int, typer.Option(metavar="N", min=1, help="The most evaluations.")] = 15,
    planned: Annotated[
        int, typer.Option(metavar="N", min=0, help="How many of the planner's best to try.")
    ] = 4,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help=_ENDPOINT)] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model there.")] = None,
    model_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.1, max=86_400, help="For each of its answers.")
    ] = 600,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help=_OUT)] = None,
    hparams: common.HparamsName = common.DEFAULT_HPARAMS,
    link: common.LinkProfile = None,
    gpu: common.Gpu = None,
    evaluator: common.Evaluator = None,
    sandbox: common.SandboxName = "auto",
    seed: common.Seed = None,
    num_gpus: common.Ranks = None,
    as_json: common.Json = False,
) -> None:
    """Look for a faster file. It resumes after a stop, and never changes FILE or submits."""
    from stepjudge.contract.job import Job
    from stepjudge.contract.source import read_source
    from stepjudge.fleet.evaluators.http import HttpHost
    from stepjudge.judge.evaluate import evaluate
    from stepjudge.planner.notebook import Notebook
    from stepjudge.planner.tune import Tuning
    from stepjudge.sandbox.choose import choose_sandbox

    with common.reporting(as_json):
        settings, source = common.read_hparams(hparams, num_gpus, link), read_source(file)
        adviser = _adviser(endpoint, model, model_timeout)
        if evaluator is None and not choose_sandbox(sandbox, settings.device, common.say).isolates:
            raise ErrorCode.invalid_option(
                "tune runs unread code, so it needs Docker, bubblewrap or --evaluator."
            )
        folder = out or file.with_name(f"{file.stem}-tuned")
        if folder.resolve() == file.resolve().parent:
            raise ErrorCode.invalid_option(f"{file} lies in {folder}. Name another --out.")
        notebook = Notebook.open(folder, source, settings)
        judge = evaluate if evaluator is None else HttpHost(evaluator, common.say).judge_once
        seed = common.seed_for(settings, seed)
        Tuning(
            notebook,
            folder,
            settings,
            budget,
            judge=lambda each: judge(Job(each, settings, seed, sandbox, "profile"), lambda _: None),
            planner=lambda: _planned(settings, sandbox, gpu, planned),
            adviser=adviser,
            say=common.say,
        ).run()
    _print_result(notebook, folder, as_json)


def _adviser(endpoint: str | None, model: str | None, seconds: float) -> "Adviser | None":
    import httpx

    from stepjudge.planner.adviser import Adviser

    if endpoint is None and model is None:
        return None
    if not (endpoint and model and endpoint.lower().startswith(("http://", "https://"))):
        raise ErrorCode.invalid_option(
            "Give both --endpoint, as an http or https URL, and --model."
        )
    try:
        httpx.URL(endpoint)
    except httpx.InvalidURL as error:
        raise ErrorCode.invalid_option(f"--endpoint: {error}.") from None
    return Adviser(endpoint, model, os.environ.get("OPENAI_API_KEY", "").strip(), seconds)


def _planned(hparams: "Hparams", sandbox: str, gpu: str | None, count: int) -> "list[Attempt]":
    from stepjudge.cli.render.progress import showing_phases
    from stepjudge.planner.dry_run import DryRuns
    from stepjudge.planner.notebook import Attempt
    from stepjudge.planner.plan import make_plan

    if not count:
        return []
    with DryRuns(hparams, sandbox, gpu, common.say) as runs, showing_phases(0) as on_phase:
        layouts = make_plan(runs, lambda text: on_phase(f"planning {text}")).layouts
    best = [placed.candidate for placed in layouts[:count] if placed.estimate.fits]
    return [Attempt(origin="planner", title=str(c), text=c.source(hparams).text) for c in best]


def _print_result(notebook: "Notebook", folder: Path, as_json: bool) -> None:
    from stepjudge.contract.text import plain
    from stepjudge.planner.notebook import BEST

    first, best = median(notebook.attempts[0].mfus), median(notebook.best.mfus)
    if as_json:
        shown = {"origin", "title", "mfus", "outcome", "report"}
        attempts = [attempt.model_dump(include=shown) for attempt in notebook.attempts]
        result = {"best": str(folder / BEST), "mfu": best, "gain": best / first}
        print(json.dumps(result | {"evaluations": notebook.evaluations, "attempts": attempts}))
    elif notebook.best is notebook.attempts[0]:
        print(f"In {notebook.evaluations} evaluations, nothing beat your file beyond noise.")
    else:
        print(plain(f"{folder / BEST} has {best:.1f}% MFU, {best / first:.2f}× that of your file."))
