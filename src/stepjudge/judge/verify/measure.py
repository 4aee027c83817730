"""How far a result is from the reference. Pure functions of the sampled values."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepjudge.hparams.settings import Hparams
from stepjudge.judge.verify.reader import Result
from stepjudge.judge.verify.sample import Sample
from stepjudge.protocol.messages import Dtype
from stepjudge.protocol.trajectory import Floats, Trajectory

Doubles = NDArray[np.float64]

ROUNDING: dict[Dtype, float] = {"float32": 2.0**-24, "bfloat16": 2.0**-8}
_BLOCK = 1 << 14


@dataclass(frozen=True)
class Errors:
    """With dw = final − initial weights, less SGD's decay, and r = dw − dw_ref."""

    update: float
    """‖r‖ / ‖dw_ref‖."""
    steps: Doubles
    """The coefficients of r's least-squares fit on the reference's per-step updates."""
    tensors: Doubles
    """`update`, for each tensor."""
    copies: Doubles
    """The same, for the difference between a tensor's copies."""
    logits: float
    loss: float


def measure(result: Result, reference: Trajectory, sample: Sample, hparams: Hparams) -> Errors:
    final, kept, dtype = reference.weights[-1], kept_by_decay(hparams), hparams.dtype
    update = final - kept**hparams.eval_steps * reference.weights[0]
    residual = result.weights.astype(np.float64) - final
    # A tensor that moves by less than its own rounding, as a norm's weight does in bfloat16, has
    # no update to compare with. One unit of rounding stands in for it.
    scale = np.maximum(tensor_norms(update, sample), ROUNDING[dtype] * tensor_norms(final, sample))
    scale = np.maximum(scale, np.finfo(np.float32).tiny)
    return Errors(
        update=model_norm(residual, sample) / model_norm(update, sample),
        steps=step_coefficients(residual, reference.weights, kept, sample),
        tensors=tensor_norms(residual, sample) / scale,
        copies=tensor_norms(result.spread, sample) / scale,
        logits=min(relative_error(result.logits, row) for row in reference.logits),
        loss=float(np.abs(legal_losses(reference) - result.loss).min()),
    )


def kept_by_decay(hparams: Hparams) -> float:
    """The share of a weight that a step's update is measured from.

    SGD's decay can move a weight much further than its gradients do. It costs no work, so it must
    not count as progress. AdamW moves every weight by about lr, which is far beyond its decay.
    A decay that is rounded away never happened.
    """
    decay = hparams.optimizer.lr * hparams.optimizer.weight_decay
    return 1 - decay if hparams.optimizer.name == "sgd" and decay >= ROUNDING[hparams.dtype] else 1


def tensor_norms(values: Floats | Doubles, sample: Sample) -> Doubles:
    """Each whole tensor's norm, estimated from its sample."""
    squares = [np.square(values[span], dtype=np.float64).sum() for span in sample.spans[:-1]]
    norms: Doubles = np.sqrt(squares * sample.stands_for)
    return norms


def model_norm(values: Floats | Doubles, sample: Sample) -> float:
    return float(np.linalg.norm(tensor_norms(values, sample)))


def step_coefficients(residual: Doubles, weights: Floats, kept: float, sample: Sample) -> Doubles:
    """Rounding is unrelated to any step's update and averages out. Missing work does not."""
    steps = len(weights) - 1
    gram, overlap = np.zeros((steps, steps)), np.zeros(steps)
    for span, stands_for in zip(sample.spans[:-1], sample.stands_for, strict=True):
        for start in range(span.start, span.stop, _BLOCK):
            block = slice(start, min(start + _BLOCK, span.stop))
            updates = (weights[1:, block] - kept * weights[:-1, block]).astype(np.float64)
            gram += stands_for * (updates @ updates.T)
            overlap += stands_for * (updates @ residual[block])
    return np.linalg.lstsq(gram, overlap, rcond=None)[0].astype(np.float64)


def relative_error(values: Floats, expected: Floats) -> float:
    wide = expected.astype(np.float64)
    return float(np.linalg.norm(values - wide) / np.linalg.norm(wide))


def legal_losses(run: Trajectory) -> Doubles:
    """The mean over any number of replica 0's last rows, then the mean over all replicas."""
    backwards = run.losses[0, ::-1].astype(np.float64)
    means = backwards.cumsum() / np.arange(1, len(backwards) + 1)
    return np.append(means, run.losses.mean(dtype=np.float64))
