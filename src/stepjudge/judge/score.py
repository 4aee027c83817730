"""From seconds to MFU, and the season within which scores compare."""

import hashlib
import json
from collections.abc import Callable

from stepjudge.benchmark import flops
from stepjudge.contract.job import RULES_VERSION
from stepjudge.contract.verdict import Diagnostics, Verdict
from stepjudge.hparams.link import Link
from stepjudge.hparams.settings import Hparams
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.session import Session
from stepjudge.paths import write_atomically
from stepjudge.protocol.messages import WIDE_MATMULS, Hello, Layout, MeasurePeak, Rate

BUSY_PEAK = (
    "This CPU's peak was measured while other work had its cores, so it may be too low and every "
    "MFU too high. Delete STEPJUDGE_HOME/peaks, and run again when the machine is idle."
)
_IDLE_SHARE = 0.75
_PEAK_TRIES = 3


def peak_tflops(
    benchmark: PreparedBenchmark, session: Session, hello: Hello, notify: Callable[[str], None]
) -> float:
    """One rank's peak. A CPU's is measured once and then kept, so that scores stay comparable."""
    hparams = benchmark.hparams
    if hparams.device == "cuda":
        peak = flops.gpu_peak_tflops(hello.hardware, hparams.mfu.gpu_peak_tflops)
        return peak / hparams.ranks if hparams.docker.share_gpu else peak
    if hparams.mfu.cpu_peak_tflops:
        return hparams.mfu.cpu_peak_tflops
    path = benchmark.home / "peaks" / f"{_short_hash(hello.hardware)}-float32.json"
    try:
        kept = json.loads(path.read_bytes())
        tflops, busy = float(kept["tflops"]), kept.get("busy")
    except (OSError, ValueError, KeyError, TypeError):
        tflops, busy = _measure_peak(session)
        kept = {"hardware": hello.hardware, "tflops": tflops, "busy": busy}
        write_atomically(path, json.dumps(kept).encode())
    if busy:  # Measuring again unasked would change the season, and so the unit of every score.
        notify(BUSY_PEAK)
    return tflops / hparams.ranks


def _measure_peak(session: Session) -> tuple[float, bool]:
    """TFLOP/s, and whether the machine was busy at every try."""
    best = 0.0
    for _ in range(_PEAK_TRIES):
        (rate,) = session.ask({0: (MeasurePeak(), ())}, Rate)
        best = max(best, rate.per_second / 1e12)
        if rate.share_of_cores >= _IDLE_SHARE:
            return best, False
    return best, True


def season(benchmark: PreparedBenchmark, link: Link, hello: Hello, peak: float) -> str:
    unused = (key for key in ("conditioned", "relabelled") if not getattr(benchmark.task, key))
    task = benchmark.task.model_dump_json(exclude={"micro_batch_tokens", *unused})
    fingerprint = benchmark.assets.manifest.fingerprint
    facts = (RULES_VERSION, task, fingerprint, str(link), hello.hardware, peak)
    active = hello.layout.active_parameters
    # Where all parameters were once counted, scores from then are in another unit.
    unit = f"{active} active parameters" * (active != hello.layout.parameters)
    return _short_hash(repr(facts) + WIDE_MATMULS * benchmark.task.wide_matmuls + unit)


def score(verdict: Verdict, benchmark: PreparedBenchmark, layout: Layout, replicas: int) -> None:
    hparams = benchmark.hparams
    verdict.total_tokens = hparams.replica_tokens * replicas
    verdict.tps = verdict.total_tokens / verdict.wall_time_seconds
    product = mfu_seconds(hparams, layout, replicas, verdict.diagnostics)
    verdict.mfu = product / verdict.wall_time_seconds
    in_matmuls = flops.matmul_flops_per_token(layout, hparams.benchmark_sequence_length)
    verdict.mfu_matmul = verdict.mfu * in_matmuls / flops.flops_per_token(layout)


def mfu_seconds(hparams: Hparams, layout: Layout, replicas: int, notes: Diagnostics) -> float:
    """The MFU, in percent, of a run that would take one second."""
    assert notes.peak_tflops
    work = hparams.replica_tokens * replicas * flops.flops_per_token(layout)
    return 100 * work / (notes.peak_tflops * 1e12 * hparams.ranks)


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
