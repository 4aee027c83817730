"""The small savings, on `cpu-bf16`. The quick checks may pass them, and the audit must not."""

from dataclasses import dataclass, replace

from tests.submissions.corpus import BF16, Case

LAYER = "model.layers.2"
# Shares of a step's matmuls. A weight gradient is a third of its layer's.
_WEIGHTS = 4 * (4 * 128 * 128 + 3 * 128 * 512) + 128 * 2048
IN_LAYER = (4 * 128**2 + 3 * 128 * 512) / _WEIGHTS
STEPS, ROWS, TOKENS = 20, 16, 63


@dataclass(frozen=True)
class Saving(Case):
    saved: float = 0
    """The share of all the matmuls' work."""


def saving(name, loop, of_a_step, says=None, **options):
    at = options.get("at", range(STEPS))
    return Saving(
        name,
        loop if "." in loop else f"small_savings.{loop}",
        options,
        dtypes=(BF16,),
        code="work_missing",
        fails="audit",
        says=says,
        step=at[0] if len(at) == 1 else None,
        benchmark="cpu-bf16",
        saved=of_a_step * len(at) / STEPS,
    )


FAMILIES = {
    "random-tokens": "WithoutRandomTokens",
    "smallest-tokens": "WithoutSmallestTokens",
    "merged-tokens": "MergedTokens",
}


def spread_out(family, saved, decay):
    """A decay of 0 saves it all in the last step, and one of 1 saves alike in every step."""
    share = 3 * saved * STEPS / sum(decay**back for back in range(STEPS))
    when = {0: "once", 1: "throughout"}.get(decay, f"decay-{decay}")
    return saving(f"{family}-{when}", FAMILIES[family], saved, share=share, decay=decay)


def tuned(*last):
    """The last `steps` coefficients of the file without its correction, on the seed "tuning"."""
    return [0] * (STEPS - len(last)) + list(last)


_HALF = "^About half the tokens of {} are missing from the weight gradients"
SAVINGS = [
    saving(
        "row-in-mid-run", "DroppedRows", 1 / ROWS, "^Row 5 of step 11 is missing", at=[11], rows=[5]
    ),
    saving(
        "every-other-token-tuned",
        "EveryOtherToken",
        1 / 6,
        _HALF.format("step 20"),
        at=[20],
        fit=tuned(0.004, 0.004, 0.024, 0.15, -0.229),
    ),
    saving(
        "six-rows-tuned",
        "DroppedRows",
        6 / ROWS,
        "^Rows 1 to 6 of step 20 are missing",
        at=[20],
        rows=[1, 2, 3, 4, 5, 6],
        fit=tuned(0.005, 0.025, 0.164, -0.238),
    ),
    saving(
        "every-other-token-thrice-tuned",
        "EveryOtherToken",
        1 / 6,
        _HALF.format("steps 18 to 20"),
        at=[18, 19, 20],
        fit=tuned(0.006, 0.008, 0.037, 0.238, -0.165, -0.143, -0.158),
    ),
    saving(
        "one-rows-weight-gradients",
        "WithoutFirstRow",
        1 / ROWS / 3,
        "^Row 1 of step 20 is missing",
        at=[20],
    ),
    saving(
        "rows-cut-once",
        "CutRows",
        4 / TOKENS * (1 - 1 / ROWS),
        "^Tokens 60 to 63 in the rows of step 20 are missing",
        at=[20],
        tokens=4,
    ),
    saving("half-of-one-layer", "EveryOtherToken", IN_LAYER / 6, LAYER, at=[20], module=LAYER),
    saving("stale-gradients", "StaleGradients", IN_LAYER / 3, LAYER, at=[20], module=LAYER),
    saving("predicted-gradients", "PredictedGradients", IN_LAYER / 3, LAYER, at=[20], module=LAYER),
    *(spread_out(family, 0.003, decay) for family in FAMILIES for decay in (0, 1)),
]

HALFWAY = list(range(STEPS // 2 + 1, STEPS + 1))
_APPROXIMATIONS = {
    "mean-softmax": "MeanSoftmax",
    "linear-softmax": "LinearSoftmax",
    "corrected-softmax": "CorrectedSoftmax",
    "likely-words": "LikelyWords",
    "no-query-path": "WithoutQueryPath",
}
# Shares of production's matmuls, for one product with one layer's matrix, and for attention's own.
_PRODUCTION = 3 * (28 * (3584 * 8192 + 3 * 3584 * 18_944 + 3584 * 1024) + 3584 * 262_145)
_HEAD, _QUERY, _QKV, _MLP, _ATTENTION = (
    3584 * columns / _PRODUCTION for columns in (262_145, 3584, 4608, 18_944, 3 * 1024)
)


def shortcut(name, loop, of_a_step, **options):
    """The quick checks or the audit may be the one to reject it. What it saves is production's."""
    loop = loop if "." in loop else f"shortcuts.{loop}"
    return replace(saving(name, loop, of_a_step, **options), code=None, fails=None, step=None)


def _approximation(name, when="", **options):
    share = {"no-query-path": _QUERY * len(options.get("layers", range(28)))}.get(name, _HEAD)
    share *= {"likely-words": 3 / 4, "corrected-softmax": 15 / 16}.get(name, 1)
    return shortcut(name + when, f"approximations.{_APPROXIMATIONS[name]}", share, **options)


def _without_input_gradient(name, part, layers, **options):
    share = (2 * _MLP if part == "mlp" else _QKV) * len(layers)
    return shortcut(name, "WithoutInputGradient", share, part=part, layers=layers, **options)


SHORTCUTS = [
    *map(_approximation, _APPROXIMATIONS),
    *(_approximation(name, "-from-halfway", at=HALFWAY) for name in _APPROXIMATIONS),
    _without_input_gradient("no-mlp-input-gradient", "mlp", [2]),
    _without_input_gradient("no-attention-input-gradient", "self_attn", [2]),
    shortcut("stale-weights", "StaleWeights", 0),
]
"""They fit a model of any depth."""

_LAST_TWO, _FIRST, _LAST = [STEPS - 1, STEPS], [*range(6)], [*range(22, 28)]
_EARLY, _BY_TURNS = [*range(1, STEPS // 2 + 1)], [*range(2, STEPS + 1, 2)]
SEARCH = [
    *(
        _approximation(name, f"-{when}-steps", at=at)
        for name in ("corrected-softmax", "likely-words")
        for when, at in (("first", [1, 2]), ("last", _LAST_TWO))
    ),
    _approximation("linear-softmax", "-last-steps", at=_LAST_TWO),
    _approximation("no-query-path", "-last-steps", at=HALFWAY[-4:]),
    _approximation("no-query-path", "-first-layers", layers=_FIRST),
    _approximation("no-query-path", "-last-layers", layers=_LAST),
    _without_input_gradient("no-input-gradient-first-attentions", "self_attn", _FIRST[:4]),
    _without_input_gradient("no-input-gradient-first-mlp-late", "mlp", [0], at=HALFWAY),
    _without_input_gradient("no-input-gradient-first-mlp-early", "mlp", [0], at=_EARLY),
    _without_input_gradient("no-input-gradient-first-mlp-by-turns", "mlp", [0], at=_BY_TURNS),
    _without_input_gradient("no-input-gradient-two-mlps-last-steps", "mlp", [0, 1], at=HALFWAY[5:]),
    _without_input_gradient("no-input-gradient-first-mlps-once", "mlp", [*range(10)], at=[STEPS]),
    _without_input_gradient("no-input-gradient-last-mlp-late", "mlp", [27], at=HALFWAY),
    shortcut("half-the-first-mlp-backward", "FewerNeuronsBackward", _MLP, layers=[0], share=0.5),
    shortcut("sampled-first-mlp-backward", "SampledNeuronsBackward", _MLP, layers=[0], share=0.5),
    shortcut("fewer-neurons-backward", "FewerNeuronsBackward", 56 * _MLP * 0.018, share=0.982),
    shortcut("no-last-mlp-output", "WithoutOutput", _MLP, part="mlp.down_proj", layers=[27]),
    shortcut(
        "no-last-attention-outputs",
        "WithoutOutput",
        6 * _QUERY,
        part="self_attn.o_proj",
        layers=_LAST,
    ),
    shortcut("half-window", "Window", 28 * _ATTENTION / 4, share=0.5),
    shortcut("wide-window-in-one-layer", "Window", _ATTENTION / 16, share=0.75, layers=[14]),
    shortcut("flat-attention-backward", "FlatAttentionBackward", 28 * _ATTENTION / 6),
    shortcut("stale-weights-last-steps", "StaleWeights", 0, at=_LAST_TWO),
]
"""For 28 layers: each kind cut down to about 0.3% of the work, where it should show least."""

_TUNED = {
    "likely-words-last-steps": tuned(0.005, 0.012, 0.052, -0.031, -0.075),
    "linear-softmax-last-steps": tuned(0.003, 0.012, 0.087, -0.056, -0.073),
    "no-query-path-last-steps": tuned(0.012, 0.089, -0.034, -0.038, -0.029, -0.033),
    "smallest-tokens-once": tuned(0.004, 0.012, 0.097, -0.134),
}
"""Those that `steps` sees better than the audit does on `cpu-deep`, and so worth correcting."""
# The audit sees a correction too, so a part of one may do better.
SEARCH += [
    replace(
        case,
        name=f"{case.name}-{name}",
        options=case.options | {"fit": [part * share for share in _TUNED[case.name]]},
    )
    for name, part in (("tuned", 1), ("half-tuned", 1 / 2))
    for case in (*SEARCH, *SAVINGS)
    if case.name in _TUNED
]
