"""Describing an exception for the judge."""

import errno
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from stepjudge.contract.text import plain
from stepjudge.protocol.messages import Cause, Crash

_GPU_PACKAGES = {"apex", "flash_attn", "liger_kernel", "transformer_engine", "triton", "xformers"}
_NO_GPU = re.compile(
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|access accelerator device|_cuda_\w+'"
    r"|dummy base class|have NCCL built in|only supported with GPUs|pin_memory|'CUDA' backend"
    r"|non-CPU accelerator|only work with single-device/multiple-device GPU|not linked with .* cuda"
    r"|ProcessGroupNCCL|compiled with cuBLAS|support backward on CPU|from the 'CPU' backend"
    r"|does not implement startCoalescing|must be an accelerator"
)


class Refusal(Exception):
    """A failure whose message says it all, with no need of a traceback."""

    cause: Cause


class InvalidResult(Refusal):
    cause = "invalid_return_type"


class UnusableModel(Refusal):
    cause = "model"


class TooFewGpus(Refusal):
    cause = "no_gpu"


@contextmanager
def unusable_model() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise UnusableModel(f"{type(error).__name__}: {str(error).strip()[:600]}") from error


def describe_crash(error: BaseException, submission: Path | None = None) -> Crash:
    report = traceback.TracebackException.from_exception(error)
    own = [i for i, frame in enumerate(report.stack) if frame.filename == str(submission)]
    line = report.stack[own[-1]].lineno if own else None
    if own:
        del report.stack[: own[0]]
    text = "".join(report.format())
    if submission:
        text = text.replace(f"{submission.parent}/", "")
    summary = f"{type(error).__name__}: {report}".removesuffix(": ")
    if isinstance(error, Refusal):
        summary, text = str(error), ""
    cause = "needs_gpu" if _needs_gpu(error, report) else _cause(error)
    return Crash(cause=cause, summary=plain(summary, 2000), traceback=plain(text, 20000), line=line)


def _needs_gpu(error: BaseException, report: traceback.TracebackException) -> bool:
    """Whether it failed for want of a GPU, on a rank that has none."""
    if isinstance(error, Refusal) or torch.cuda.is_initialized():
        return False
    if isinstance(error, ImportError):
        return (error.name or "").partition(".")[0] in _GPU_PACKAGES
    inside = {part for frame in report.stack for part in Path(frame.filename).parts[:-1]}
    return bool(inside & _GPU_PACKAGES or _NO_GPU.search(str(report)))


def _cause(error: BaseException) -> Cause:
    if isinstance(error, Refusal):
        return error.cause
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return "scratch_full"
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    ):
        return "out_of_memory"
    return "exception"
