"""Saying what a failed audit saw. Nothing here changes a verdict, only its words.

Work that is missing from one step adds noise to all the others, and that can pass their limits too.
So a place is named only if it also stands out from the audited run's own noise.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress, groupby

import numpy as np
from numpy.typing import NDArray

from stepjudge.judge.audit.views import Views, mean_lack, spread_of
from stepjudge.judge.handover import list_names
from stepjudge.judge.verify.measure import Doubles

_SIGMA_PER_MEDIAN = 1.4826
_LACKING, _WHOLLY = 0.3, 0.6
_MOST_FINDINGS = 5


@dataclass(frozen=True)
class Finding:
    steps: list[int]
    """From 0."""
    text: str
    names_tokens: bool = True


@np.errstate(over="ignore", invalid="ignore")
def findings_of(views: Views, batch_size: int) -> list[Finding]:
    # What all of a step's tokens lack alike is another learning rate, or clipping.
    lacks = views.lacks - np.median(views.lacks, axis=(1, 2), keepdims=True)
    noise = _SIGMA_PER_MEDIAN * np.median(np.abs(lacks) * np.sqrt(views.responses), axis=(1, 2))
    found: list[tuple[float, Finding]] = []
    for view, over in (views.rows, 2), (views.positions, 1):
        own = mean_lack(lacks, views.responses, noise, over)
        # Fewer standard errors will do: the audit has failed, and only the place is in question.
        missing = (view.values > _LACKING) & (own.values > 0.6 * own.limits)
        missing &= views.by_step[:, None] > 1
        for steps, places in _alike(missing):
            many = len(places) > 1
            what = _rows(places, batch_size, lacks) if over == 2 else _positions(places)
            # The other rows may count extra to make up for it, which lowers all lacks alike.
            lack = np.maximum(view.values, own.values)[np.ix_(steps, places)].mean()
            partly = " partly" * bool(lack < _WHOLLY)
            text = f"{what} of {numbered('step', steps)} {'are' if many else 'is'}{partly} missing."
            evidence = float(own.shares[np.ix_(steps, places)].sum())
            found.append((evidence, Finding(steps, text[0].upper() + text[1:])))
    found.sort(key=lambda pair: -pair[0])
    named = [finding for evidence, finding in found if evidence > max(1, found[0][0] / 5)]
    return named[:_MOST_FINDINGS] or _scattered(views) or [_inexact(views)]


def numbered(noun: str, indices: Iterable[int]) -> str:
    """Counted from 1, as in "steps 3 and 18 to 20"."""
    numbers = [index + 1 for index in indices]
    parts: list[str] = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    if len(parts) > 8:
        parts[7:] = ["more"]
    *first, last = parts
    listed = f"{', '.join(first)} and {last}" if first else last
    return f"{noun}{'s' * (len(numbers) > 1)} {listed}"


def _alike(missing: NDArray[np.bool_]) -> list[tuple[list[int], list[int]]]:
    """Steps that lack the same places, with those places."""
    steps: dict[tuple[int, ...], list[int]] = {}
    for step in np.flatnonzero(missing.any(axis=1)).tolist():
        steps.setdefault(tuple(np.flatnonzero(missing[step]).tolist()), []).append(step)
    return [(numbers, list(places)) for places, numbers in steps.items()]


def _rows(rows: list[int], batch_size: int, lacks: Doubles) -> str:
    if lacks.shape[1] == batch_size:
        return numbered("row", rows)
    return " and ".join(
        f"replica {replica}'s {numbered('row', [row % batch_size for row in own])}"
        for replica, own in groupby(rows, lambda row: row // batch_size)
    )


def _positions(positions: list[int]) -> str:
    return f"{numbered('token', positions)} in the rows"


def _scattered(views: Views) -> list[Finding]:
    """Tokens that follow no row or position. A wrong optimizer can look the same."""
    shares = views.spread.shares[:, 0]
    lacking = (views.lacks > _LACKING).mean(axis=(1, 2))
    steps = np.flatnonzero((shares > 1) & (shares > 2 * np.median(shares)) & (lacking > 0.01))
    # One layer's wrong gradient also looks like a lack of some tokens.
    if not len(steps) or _layers(views, steps.tolist()):
        return []
    steps = steps[lacking[steps] > lacking[steps].max() / 3]
    share = float(np.median(lacking[steps]))
    amount = "About half" if 0.35 < share < 0.65 else f"About {share:.0%} of"
    place = numbered("step", steps.tolist())
    text = f"{amount} the tokens of {place} are missing from the weight gradients."
    return [Finding(steps.tolist(), text, names_tokens=False)]


def _inexact(views: Views) -> Finding:
    """A large error flips the witnesses of earlier steps too, so the spread places it in time."""
    # Not a negative lack: that is a gradient that was used again.
    spread = (
        spread_of(np.maximum(views.lacks, 0), views.responses)[:, 0] / views.spread.limits[:, 0]
    )
    once = spread.max() > 2 * np.median(spread)
    steps = [int(spread.argmax())] if once else np.flatnonzero(views.by_step > 1).tolist()
    where = _layers(views, steps)
    text = (
        f"The gradients{where} are further from the reference's than rounding explains, most of "
        f"all in {numbered('step', steps)}. Work is missing, or something is rounded more coarsely "
        "than fp8 or int8 would round the gradients."
    )
    return Finding(steps, text, names_tokens=False)


def _layers(views: Views, steps: list[int]) -> str:
    """Those that stand out, if only a few do."""
    names = views.layer_names
    values = views.layers.values[steps, : len(names)].max(axis=0)
    over = views.layers.shares[steps, : len(names)].max(axis=0) > 1
    layers = list(dict.fromkeys(compress(names, over)))
    if not 0 < len(layers) < len(set(names)) / 2:
        return ""
    apart = values[~np.isin(names, layers)].max() < values[over].min() / 4
    return f" of {list_names(layers)}" if apart else ""
