"""The GPUs and their driver, from outside a sandbox and from inside one."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stepjudge.benchmark.flops import gpu_peak_tflops
from stepjudge.contract.errors import Failure
from stepjudge.contract.text import one_line
from stepjudge.hparams.link import UNTHROTTLED
from stepjudge.hparams.settings import Hparams
from stepjudge.judge.doctor.finding import Finding, guarded
from stepjudge.sandbox.base import Sandbox, Spec
from stepjudge.sandbox.folders import owner_id, run_folder
from stepjudge.sandbox.gpus import Gpus, NoReading, driver_version

_LEAST_DRIVER = 580
"""For CUDA 13, which the image's torch is built with."""
_TRIAL_SECONDS = 120


def examine_gpus(hparams: Hparams, sandbox: Sandbox, home: Path) -> Iterator[Finding]:
    if hparams.device != "cuda":
        yield Finding("GPUs", "ok", "This benchmark needs none.")
        return
    yield from guarded("GPUs", _cards(hparams))
    tried: list[Finding] = []
    if gpus := readable_gpus(hparams):
        tried = list(guarded("GPU trial", _trial(gpus, hparams, sandbox, home)))
        yield from guarded("NVLink counters", _nvlink(gpus))
    yield from tried
    with suppress(NoReading, Failure):  # Then the finding on the GPUs says why.
        yield _driver(driver_version(), works=any(finding.state == "ok" for finding in tried))


def readable_gpus(hparams: Hparams) -> Gpus | None:
    """The benchmark's, if they are all there."""
    with suppress(NoReading, Failure):
        if (gpus := Gpus.of(hparams)) and gpus.names():
            return gpus
    return None


def _cards(hparams: Hparams) -> Iterator[Finding]:
    gpus = Gpus.of(hparams)
    assert gpus
    try:
        name, busy = gpus.names()[0], gpus.busy()
    except NoReading as reason:
        remedy = f"Install NVIDIA's driver, {_LEAST_DRIVER} or later, or use --hparams cpu."
        yield Finding("GPUs", "problem", f"{reason}. {remedy}")
        return
    if busy:
        yield Finding("GPUs", "problem", f"{'; '.join(busy)}. Stop what nvidia-smi lists.")
    peak = gpu_peak_tflops(name, hparams.mfu.gpu_peak_tflops)
    if not busy:
        yield Finding("GPUs", "ok", f"{gpus.count} × {name}, idle, {peak:g} TFLOP/s each.")


def _driver(version: str, works: bool) -> Finding:
    """Outside Docker, this machine's own torch may be built for an older one."""
    if int(version.partition(".")[0]) >= _LEAST_DRIVER:
        return Finding("driver", "ok", f"Version {version}.")
    detail = f"Version {version}, and the CUDA image needs {_LEAST_DRIVER} or later. Upgrade it."
    return Finding("driver", "note" if works else "problem", detail)


def _nvlink(gpus: Gpus) -> Iterator[Finding]:
    try:
        gpus.nvlink_bytes()
        yield Finding("NVLink counters", "ok", "Traffic around the link will be flagged.")
    except NoReading as reason:
        yield Finding("NVLink counters", "note", f"No NVLink traffic will be flagged: {reason}.")


def _trial(gpus: Gpus, hparams: Hparams, sandbox: Sandbox, home: Path) -> Iterator[Finding]:
    """In a sandbox like the ranks', so that it meets whatever they would."""
    if gpus.busy():  # That may be a timed run.
        yield Finding("GPU trial", "note", "It needs idle GPUs. Run the doctor again then.")
        return
    with run_folder(home) as folder:
        module, owner = "stepjudge.ranks.gpu_trial", owner_id(home)
        spec = Spec(module, folder, owner, [{}], (home,), {}, hparams.docker, UNTHROTTLED, gpus)
        instance = sandbox.start(spec)
        try:
            instance.output.wait(_TRIAL_SECONDS)
        finally:
            instance.destroy()
    lines = instance.output.text().strip().splitlines()
    if f"Torch computed on {gpus.count} GPUs." in lines:
        yield Finding("GPU trial", "ok", f"Torch computes on each in {sandbox.name}.")
        return
    remedy = (
        "Check the driver and the NVIDIA Container Toolkit."
        if sandbox.image()
        else "Install a torch that is built for this driver's CUDA, or use Docker."
    )
    said = one_line(lines[-1], 300).rstrip(".") if lines else "There was no answer"
    yield Finding("GPU trial", "problem", f"It failed in {sandbox.name}. {said}. {remedy}")
