"""`stepjudge estimate`."""

from stepjudge.cli import common


def estimate(
    file: common.File,
    hparams: common.HparamsName = common.DEFAULT_HPARAMS,
    link: common.LinkProfile = None,
    gpu: common.Gpu = None,
    sandbox: common.SandboxName = "auto",
    num_gpus: common.Ranks = None,
    as_json: common.Json = False,
) -> None:
    """Predict a file's memory, bytes and MFU from a run on fake tensors. It needs no GPU."""
    from stepjudge.cli.render.estimate import print_estimate
    from stepjudge.cli.render.progress import showing_phases
    from stepjudge.contract.source import read_source
    from stepjudge.hparams.link import Link
    from stepjudge.planner.dry_run import DryRuns
    from stepjudge.planner.estimate import estimate

    with common.reporting(as_json):
        settings, source = common.read_hparams(hparams, num_gpus, link), read_source(file)
        with DryRuns(settings, sandbox, gpu, common.say) as runs, showing_phases() as on_phase:
            on_phase("running on fake tensors")
            recorded = runs.record(source)
        result = estimate(recorded, Link.parse(settings.link))
    if as_json:
        print(result.model_dump_json(exclude={"timeline"}))
    else:
        print_estimate(source, result)
