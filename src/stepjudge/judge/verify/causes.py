"""The likely cause of wrong weights or a wrong loss. A wrong cause is worse than none."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepjudge.contract.limits import Limits
from stepjudge.hparams.settings import Hparams, Optimizer
from stepjudge.judge.journal.ledger import narrow_dtype
from stepjudge.judge.journal.reading import Journals
from stepjudge.judge.verify.measure import Doubles, Errors, legal_losses
from stepjudge.judge.verify.optimizer_fit import EPS, Fit, Simulation
from stepjudge.judge.verify.reader import Result
from stepjudge.judge.verify.sample import Sample
from stepjudge.protocol.trajectory import BANDS, Floats, Trajectory, itemised, probe
from stepjudge.static_check.strategy import Strategy

_MOST_UNEXPLAINED = 0.3
_CLEARLY_BETTER = 1.5
"""How many times less a guess must leave unexplained than a simpler one, to be preferred."""
_ELEMENTS = 4096
_MOST_STEPS = 64
"""A fit of one value for each step takes a time that grows with their square."""
_ROUNDING = {"bfloat16": 2.0**-8, "float16": 2.0**-8, "float8": 2.0**-4}
"""Small gradients are subnormal in float16, and keep no more bits than in bfloat16."""


@dataclass(frozen=True)
class Evidence:
    result: Result
    reference: Trajectory
    sample: Sample
    errors: Errors
    limits: Limits
    hparams: Hparams
    strategy: Strategy
    journals: Journals


class _Guess(NamedTuple):
    unexplained: float
    words: str | None
    """Without any, it only keeps a worse guess from being offered."""


class _Probe:
    """The elements whose gradients the reference recorded."""

    def __init__(self, e: Evidence) -> None:
        sample, weights = e.sample, e.reference.weights
        parts = [span.start + probe(span.stop - span.start) for span in sample.spans[:-1]]
        columns = np.concatenate(parts)
        self.tensors = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        self.indices = sample.indices[columns]
        initial, final = (weights[step, columns].astype(np.float64) for step in (0, -1))
        self.moved = final - initial
        error = e.result.weights[columns] - final
        gradients = e.reference.gradients.astype(np.float64)
        self._all = Simulation(e.hparams.optimizer, initial, gradients, error)
        # In bfloat16 only a weight near zero is fine enough to show its update.
        self._fine = np.abs(initial) < 32 * e.hparams.optimizer.lr
        self._fine |= e.hparams.dtype == "float32"

    def choose(self, wanted: NDArray[np.bool_] | bool = True) -> NDArray[np.int64]:
        chosen = np.flatnonzero(self._fine & wanted)
        return chosen[:: max(1, -(-len(chosen) // _ELEMENTS))]

    def simulation(self, chosen: NDArray[np.int64]) -> Simulation:
        return self._all.only(chosen)


def weights_cause(e: Evidence) -> str | None:
    """Each guess is a change to the reference's training, fitted to the file's final weights."""
    with np.errstate(all="ignore"):
        elements = _Probe(e)
        best = _Guess(_MOST_UNEXPLAINED * _CLEARLY_BETTER, None)
        for guess in _guesses(e, elements):
            if guess.unexplained * _CLEARLY_BETTER < best.unexplained:
                best = guess
        return best.words or _narrow_link(e, elements)


def loss_cause(e: Evidence) -> str | None:
    """Only with about the right logits, since other logits could give any loss."""
    tp = e.strategy.tp_size
    if tp == 1 or e.errors.loss <= e.limits.loss or e.errors.logits > 0.25:
        return None
    # One rank's share of the vocabulary holds only roughly its share of the probability.
    near = max(e.limits.loss, 0.05 if e.errors.update > e.limits.update else 0)
    off = e.result.loss - legal_losses(e.reference)
    for sign, side, what in (
        (-1, "below", "sums over one rank's shard of the vocabulary, or averages the ranks' sums"),
        (1, "above", "counts the vocabulary once for each rank"),
    ):
        if np.abs(off - sign * math.log(tp)).min() < min(near, e.errors.loss):
            return (
                f"a loss that is ln({tp}) {side} the reference's, as when the softmax {what}. "
                "stepjudge.parallel.vocab_parallel_cross_entropy takes sharded logits."
            )
    return None


def _guesses(e: Evidence, elements: _Probe) -> Iterator[_Guess]:
    """The simplest first."""
    chosen = elements.choose()
    vectors = np.array([len(weight.shape) < 2 for weight in e.sample.layout.weights])
    training = elements.simulation(chosen)
    if training.optimizer.name == "sgd":
        yield _starters_optimizer(training)
        yield _scaled(training)
    yield _other_settings(training, vectors[elements.tensors[chosen]])
    if e.hparams.eval_steps <= _MOST_STEPS:
        yield _scheduled(training)
        yield _clipped(training, e.reference.norms[0])
        if e.strategy.ranks > 1:  # Each may clip by the norm of its own shards.
            own = elements.simulation(elements.choose(_first_shard(e, elements)))
            yield _clipped(own, e.reference.norms[0])
    yield from _unequal_shares(e, elements)


def _starters_optimizer(training: Simulation) -> _Guess:
    change = replace(training, optimizer=Optimizer()).final() - training.final()
    return _Guess(training.unexplained(change), "AdamW in place of SGD.")


def _scaled(training: Simulation) -> _Guess:
    fit = training.fit(lambda v: training.final(training.gradients * np.exp(v)), 1)
    return _Guess(fit.unexplained, _scaled_words(math.exp(fit.values[0])))


def _scaled_words(factor: float) -> str:
    return (
        f"gradients that are about {factor:.2g} times the reference's, as from a sum in place of a "
        "mean or the reverse."
    )


def _other_settings(training: Simulation, vectors: NDArray[np.bool_]) -> _Guess:
    right = training.optimizer

    def settings(names: list[str], values: Doubles) -> dict[str, float]:
        change = dict(zip(names, values.tolist(), strict=True))
        own = {
            "beta1": min(right.betas[0] + change.get("beta1", 0), 1 - 1e-6),
            "beta2": min(right.betas[1] + change.get("beta2", 0), 1 - 1e-6),
            "eps": EPS * math.exp(change.get("eps", 0) * 3),
        }
        return {
            "lr": right.lr * math.exp(change.get("lr", 0)),
            **(own if right.name == "adamw" else {"momentum": change.get("momentum", 0)}),
            "weight_decay": right.weight_decay + change.get("weight_decay", 0),
        }

    def fit(names: list[str]) -> Fit:
        return training.fit(lambda v: training.final(None, **settings(names, v)), len(names))

    expected = settings([], np.zeros(0))
    names = list(expected)
    best = fit(names)
    while len(names) > 1:
        fewer = [[name for name in names if name != dropped] for dropped in names]
        simpler, kept = min(((fit(own), own) for own in fewer), key=lambda f: f[0].unexplained)
        if simpler.unexplained > _CLEARLY_BETTER * best.unexplained:
            break
        best, names = simpler, kept
    spared = (
        training.final(weight_decay=np.where(vectors, 0.0, right.weight_decay)) - training.final()
    )
    if (rest := training.unexplained(spared)) < best.unexplained:
        return _Guess(rest, "no weight decay on norms and biases. Decay every parameter.")
    found = settings(names, best.values)
    if names == ["eps"]:  # AdamW can't tell a larger eps from smaller gradients.
        alike = f"An AdamW eps of {found['eps']:.2g} would look the same."
        return _Guess(best.unexplained, f"{_scaled_words(EPS / found['eps'])} {alike}")
    listed = " and ".join(
        f"{_SETTINGS[name]} of about {_rounded(name, found[name])} in place of {expected[name]:g}"
        for name in names
    )
    return _Guess(best.unexplained, f"other {right.torch_name} settings: {listed}.")


_SETTINGS = {
    "lr": "a learning rate",
    "beta1": "betas[0]",
    "beta2": "betas[1]",
    "eps": "an eps",
    "momentum": "a momentum",
    "weight_decay": "a weight decay",
}


def _rounded(name: str, value: float) -> str:
    """To what a fit can be trusted for."""
    return f"{value:.2g}" if name in ("lr", "eps") else f"{round(value, 3) + 0:g}"


def _scheduled(training: Simulation) -> _Guess:
    lr = training.optimizer.lr
    fit = training.fit(lambda v: training.final(lr=lr * (1 + v)), len(training.gradients))
    words = f"a learning rate that changes from step to step. Keep it at {lr:g}."
    return _Guess(fit.unexplained, words)


def _clipped(training: Simulation, norms: Floats) -> _Guess:
    """Each step's gradient has a factor of its own, which is lower where its norm is higher."""
    fit = training.fit(
        lambda v: training.final(training.gradients * np.exp(v)[:, None]), len(norms)
    )
    clipping = np.corrcoef(fit.values, np.log(norms))[0, 1] < -0.6
    words = "gradient clipping, by a global norm or by each rank's own. The reference doesn't clip."
    return _Guess(fit.unexplained, words if clipping else None)


def _first_shard(e: Evidence, elements: _Probe) -> NDArray[np.bool_]:
    """The first stage's matrices, in the corner that one rank holds whichever way they are cut."""
    weights, stages = e.sample.layout.weights, e.strategy.pp_size
    parts = e.strategy.ranks // stages
    shapes = np.array([w.shape if len(w.shape) == 2 else (0, 1) for w in weights])
    height, width = shapes[elements.tensors].T
    rows, columns = np.divmod(elements.indices, width)
    early = elements.tensors < len(weights) // stages
    corner: NDArray[np.bool_] = (rows < height // parts) & (columns < width // parts)
    return corner & early


def _unequal_shares(e: Evidence, elements: _Probe) -> Iterator[_Guess]:
    """Each row, or each band of positions, has a factor of its own that holds for all steps."""
    if (index := itemised(e.sample.layout)) is None:
        return
    chosen, batch = elements.choose(elements.tensors == index), e.hparams.benchmark_batch_size
    training = elements.simulation(chosen)
    recorded = e.reference.parts.reshape(e.hparams.eval_steps, batch + BANDS, -1)
    parts = recorded[..., chosen - np.searchsorted(elements.tensors, index)].astype(np.float64)

    def final(own: Doubles, values: Doubles) -> Doubles:
        return training.final(training.gradients + values @ own)

    for own, what, unit in (
        (parts[:, :batch], "rows of each batch", "micro-batches"),
        (parts[:, batch:], "positions of each row", "parts of the sequence"),
    ):
        own = own[:, own.any(axis=(0, 2))]
        if own.size:
            fit = training.fit(partial(final, own), own.shape[1])
            shares = (1 + fit.values) / (1 + fit.values).max()
            words = (
                f"some {what} count {1 / shares.min():.3g} times as much as others, as in a mean "
                f"of means over {unit} of unequal size. Divide the sum of all the tokens' losses "
                "by their number."
            )
            if shares.min() < 0.1:
                words = f"some {what} are left out of the gradient. Train on every token."
            yield _Guess(fit.unexplained, words)


def _narrow_link(e: Evidence, elements: _Probe) -> str | None:
    """The ranks sent a narrow dtype, and the error is no more than its rounding."""
    if e.hparams.dtype != "float32" or not (narrow := narrow_dtype(e.journals.read())):
        return None
    chosen = elements.choose()
    error = np.abs(elements.simulation(chosen).error).mean() / np.abs(elements.moved[chosen]).mean()
    if error > 2 * _ROUNDING[narrow]:
        return None
    return (
        f"lower precision on the link. The ranks send {narrow}, and the error is of the "
        "size of its rounding, which a float32 benchmark doesn't allow. Send float32, or try the "
        "file in bfloat16 with `--hparams cpu-bf16`."
    )
