"""Whether the trusted runs fit. The audit's replay is the largest of them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stepjudge.benchmark.shapes import model_shapes, shapes_are_local
from stepjudge.hparams.settings import Hparams
from stepjudge.judge.doctor.finding import Finding, guarded
from stepjudge.judge.doctor.gpus import readable_gpus
from stepjudge.judge.trial import try_model
from stepjudge.protocol.messages import ITEM_SIZE, Layout
from stepjudge.sandbox.base import show_size


class Need(NamedTuple):
    """Bytes."""

    gpu: int
    host: int


def memory_needed(layout: Layout, hparams: Hparams) -> Need:
    """An estimate for an audit, on each GPU and on the host."""
    item = ITEM_SIZE[hparams.dtype]
    model, largest = item * layout.parameters, item * max(w.size for w in layout.weights)
    # Sharded: the weights, gradients, two moments, two probes and the witnesses. Whole: the
    # embedding, the head, their gradients and a micro-batch's logits, which grow with the largest.
    rank = 7 * model // hparams.ranks + 9 * largest
    rank += rank // 14  # For the runtime and the allocator's slack.
    buffers = 4 * model  # The result is one of them.
    if hparams.device == "cpu":
        return Need(0, buffers + rank * hparams.ranks)
    return Need(rank * (hparams.ranks if hparams.docker.share_gpu else 1), buffers)


def examine_memory(hparams: Hparams, home: Path) -> Iterator[Finding]:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    yield _limit(hparams, total)
    yield from guarded("model", _audit(hparams, home, total))


def _limit(hparams: Hparams, total: int) -> Finding:
    detail = f"{show_size(total)}, of which ranks may use {show_size(hparams.docker.memory_limit)}."
    if hparams.docker.memory_limit < total:
        return Finding("memory", "ok", detail)
    remedy = "Lower docker.memory_limit, or the host's shortage will be blamed on a submission."
    return Finding("memory", "note", f"{detail} {remedy}")


def _audit(hparams: Hparams, home: Path, total: int) -> Iterator[Finding]:
    hollow = hparams.model_copy(update={"benchmark_model_init": "random"})
    if not shapes_are_local(hollow, home):
        remedy = "Run `stepjudge setup` with these hparams, and then the doctor again."
        yield Finding("model", "note", f"Its need of memory is not known yet. {remedy}")
        return
    layout = try_model(hollow, model_shapes(hollow, home))
    yield Finding("model", "ok", f"{layout.parameters:,} parameters.")
    need = memory_needed(layout, hparams)
    yield _fit("host memory", need.host, total, "Use a larger host, or a smaller model.")
    if gpus := readable_gpus(hparams):
        remedy = "Use more or larger GPUs, or a smaller model."
        yield _fit("GPU memory", need.gpu, gpus.memory(), remedy)
    elif need.gpu:
        yield Finding("GPU memory", "note", f"An audit needs about {show_size(need.gpu)} on each.")


def _fit(part: str, needed: int, present: int, remedy: str) -> Finding:
    detail = f"An audit needs about {show_size(needed)}, and there are {show_size(present)}."
    if needed <= present:
        return Finding(part, "ok", detail)
    return Finding(part, "problem", f"{detail} {remedy}")
