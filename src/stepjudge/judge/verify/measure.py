"""How far a result is from the reference. Pure functions of the sampled values."""

from dataclasses import dataclass
from itertools import pairwise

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
_CHANGED = 1e-6
_LARGEST_OF_SMALL = 5
"""In standard deviations."""


@dataclass(frozen=True)
class Errors:
    """With dw = final − initial weights, less their decay, and r = dw − dw_ref."""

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
    weight_error: float
    """‖r‖ / ‖w_ref‖, where w_ref is without the tensors that conditioning has scaled."""
    changed: float
    """The share of those same weights that have moved."""


def measure(result: Result, reference: Trajectory, sample: Sample, hparams: Hparams) -> Errors:
    initial, final = reference.weights[0], reference.weights[-1]
    kept, steps, rounding = kept_by_decay(hparams), hparams.eval_steps, ROUNDING[hparams.dtype]
    # One step's rounding of a weight that conditioning has made large can be more than its update.
    # A step in which the reference leaves it where it is has no rounding to differ in.
    large = _made_large(initial, sample)
    step_slack = 2 * rounding * np.abs(initial) * large
    slack = step_slack * sum(before != after for before, after in pairwise(reference.weights))
    update = _beyond(final - kept**steps * initial, slack)
    residual = _beyond(result.weights.astype(np.float64) - final, slack)
    # A tensor that moves by less than its own rounding, as a norm's weight does in bfloat16, has
    # no update to compare with, and one of a few elements can end where it began. One unit of
    # rounding, or the first step, stands in for it.
    unit = rounding * np.where(large & _in_matrices(sample), 0, final)
    first_step = _beyond(reference.weights[1] - kept * initial, step_slack)
    scale = np.max([tensor_norms(move, sample) for move in (update, unit, first_step)], axis=0)
    scale = np.maximum(scale, np.finfo(np.float32).tiny)
    plain_norm = float(np.linalg.norm(tensor_norms(final, sample) * _unscaled(sample)))
    return Errors(
        update=model_norm(residual, sample) / model_norm(update, sample),
        steps=step_coefficients(residual, reference.weights, kept, step_slack, sample),
        tensors=tensor_norms(residual, sample) / scale,
        copies=tensor_norms(_beyond(result.spread, slack), sample) / scale,
        logits=min(relative_error(result.logits, row) for row in reference.logits),
        loss=float(np.abs(legal_losses(reference) - result.loss).min()),
        weight_error=model_norm(residual, sample) / plain_norm,
        changed=changed_share(result.weights, initial, sample),
    )


def changed_share(final: Floats, initial: Floats, sample: Sample) -> float:
    changed, counted = np.abs(final - initial) > _CHANGED, sample.stands_for * _unscaled(sample)
    counts = [np.count_nonzero(changed[span]) for span in sample.spans[:-1]]
    return float(counts @ counted / (sample.counts[:-1] @ counted))


def kept_by_decay(hparams: Hparams) -> float:
    """The share of a weight that a step's update is measured from.

    Decay can move a weight much further than its gradients do. It costs no work, so it must not
    count as progress. A decay that is rounded away never happened.
    """
    decay = hparams.optimizer.lr * hparams.optimizer.weight_decay
    return 1 - decay if decay >= ROUNDING[hparams.dtype] else 1


def _unscaled(sample: Sample) -> NDArray[np.bool_]:
    scales = sample.layout.scales
    scaled = scales.gains.keys() | scales.enlarged.keys()
    return np.array([weight.name not in scaled for weight in sample.layout.weights])


def _in_matrices(sample: Sample) -> NDArray[np.bool_]:
    return np.repeat(
        [len(weight.shape) > 1 for weight in sample.layout.weights], sample.counts[:-1]
    )


def _made_large(initial: Floats, sample: Sample) -> NDArray[np.bool_]:
    scales, large = sample.layout.scales, np.zeros(len(initial), bool)
    for weight, span in zip(sample.layout.weights, sample.spans, strict=False):
        if spread := scales.enlarged.get(weight.name):
            large[span] = np.abs(initial[span]) > _LARGEST_OF_SMALL * spread.small
        elif weight.name in scales.gains:
            large[span] = True
    return large


def _beyond(difference: Floats | Doubles, slack: Floats) -> Doubles:
    beyond: Doubles = np.subtract(difference, np.clip(difference, -slack, slack), dtype=np.float64)
    return beyond


def tensor_norms(values: Floats | Doubles, sample: Sample) -> Doubles:
    """Each whole tensor's norm, estimated from its sample."""
    squares = [np.square(values[span], dtype=np.float64).sum() for span in sample.spans[:-1]]
    norms: Doubles = np.sqrt(squares * sample.stands_for)
    return norms


def model_norm(values: Floats | Doubles, sample: Sample) -> float:
    return float(np.linalg.norm(tensor_norms(values, sample)))


def step_coefficients(
    residual: Doubles, weights: Floats, kept: float, slack: Floats, sample: Sample
) -> Doubles:
    """Rounding is unrelated to any step's update and averages out. Missing work does not."""
    steps = len(weights) - 1
    gram, overlap = np.zeros((steps, steps)), np.zeros(steps)
    for span, stands_for in zip(sample.spans[:-1], sample.stands_for, strict=True):
        for start in range(span.start, span.stop, _BLOCK):
            block = slice(start, min(start + _BLOCK, span.stop))
            updates = _beyond(weights[1:, block] - kept * weights[:-1, block], slack[block])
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
