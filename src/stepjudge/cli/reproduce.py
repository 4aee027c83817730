"""`stepjudge reproduce`."""

from typing import TYPE_CHECKING, Annotated

import typer

from stepjudge.cli import common
from stepjudge.cli.fetch import IdOrLeader, credit, download
from stepjudge.contract.errors import ErrorCode

if TYPE_CHECKING:
    from stepjudge.protocol.messages import Device

_HPARAMS = "Instead of the benchmark of the submission's season."


def reproduce(
    identity: IdOrLeader,
    url: common.Url = common.DEFAULT_URL,
    hparams: Annotated[str | None, typer.Option(metavar="NAME|PATH|URL", help=_HPARAMS)] = None,
    sandbox: common.SandboxName = "auto",
    seed: common.Seed = None,
    audit: Annotated[bool, typer.Option("--audit", help="Audit it too.")] = False,
    as_json: common.Json = False,
) -> None:
    """Judge a published submission on this machine, on its season's benchmark.

    Exit 0: accepted. 1: the file's fault. 2: usage or configuration. 3: the host's fault.
    """
    from stepjudge.cli.render.progress import showing_phases
    from stepjudge.cli.render.report import print_verdict
    from stepjudge.client import Client
    from stepjudge.contract.job import Job
    from stepjudge.judge.evaluate import evaluate

    with common.reporting(as_json):
        view, source = download(Client(url), identity)
        hparams = hparams or f"{url.rstrip('/')}/api/benchmark?season={view.spec_version}"
        settings = common.read_hparams(hparams)
        sandbox = _isolating(sandbox, settings.device)
    seed = common.seed_for(settings, seed)
    job = Job(source, settings, seed, sandbox, "audit" if audit else "score")
    with showing_phases() as on_phase:
        verdict = evaluate(job, on_phase)
    if as_json:
        published = {"submission": view.model_dump(mode="json")}
        notes = verdict.diagnostics.model_copy(update=published)
        print(verdict.model_copy(update={"diagnostics": notes}).model_dump_json(), flush=True)
    else:
        print_verdict(source.name, verdict)
        print(f"The validator has {credit(view)}. Scores compare only on the same hardware.")
    common.store_run(job, hparams, verdict)
    raise typer.Exit(verdict.exit_code)


def _isolating(name: str, device: "Device") -> str:
    """Chosen once, so that `auto` can't sink to a weaker one before the run starts."""
    from stepjudge.sandbox.choose import choose_sandbox

    notices: list[str] = []
    chosen = choose_sandbox(name, device, notices.append)
    if not chosen.isolates and name != chosen.name:
        raise ErrorCode.sandbox_failed(
            f"This is somebody else's code, so it needs a real sandbox. {' '.join(notices)} "
            "If you have read it and trust it, pass --sandbox process."
        )
    return chosen.name
