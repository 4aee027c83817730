"""The small savings, on `cpu-bf16`. The quick checks may pass them, and the audit must not."""

from dataclasses import dataclass, replace

from tests.submissions.corpus import BF16, CASES, Case

LAYER = "model.layers.2"
# Shares of a step's matmuls. A weight gradient is a third of its layer's.
_WEIGHTS = 4 * (4 * 128 * 128 + 3 * 128 * 512) + 128 * 2048
IN_LAYER, IN_QUERY, IN_HEAD = (
    n / _WEIGHTS for n in (4 * 128**2 + 3 * 128 * 512, 128**2, 128 * 2048)
)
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
        fit=tuned(0.007, 0.008, 0.038, 0.149, -0.223),
    ),
    saving(
        "six-rows-tuned",
        "DroppedRows",
        6 / ROWS,
        "^Rows 1 to 6 of step 20 are missing",
        at=[20],
        rows=[1, 2, 3, 4, 5, 6],
        fit=tuned(0.005, 0.004, 0.006, 0.008, 0.021, 0.017, 0.142, -0.228),
    ),
    saving(
        "every-other-token-thrice-tuned",
        "EveryOtherToken",
        1 / 6,
        _HALF.format("steps 18 to 20"),
        at=[18, 19, 20],
        fit=tuned(0.008, 0.008, 0.013, 0.008, 0.015, 0.015, 0.051, 0.218, -0.104, -0.182, -0.144),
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
    saving("mean-softmax", "approximations.MeanSoftmax", IN_HEAD / 3),
]

_HONEST = ("micro-batches-of-one", "fp8-gradients", "int8-gradients", "fp8-gradients-with-tp")
BESIDE_SAVINGS = [replace(CASES[name], benchmark="cpu-bf16") for name in _HONEST]

# Their gradients are as near to the exact ones as honest rounding leaves them.
_LINEAR_COST = 128 / 2048 + 128 / (ROWS * TOKENS)
WITHIN_ROUNDING = [
    saving("linear-softmax", "approximations.LinearSoftmax", IN_HEAD / 3 * (1 - _LINEAR_COST)),
    saving(
        "corrected-softmax",
        "approximations.CorrectedSoftmax",
        IN_HEAD / 3 * (1 - _LINEAR_COST - 1 / 16),
    ),
    saving("no-query-path", "approximations.WithoutQueryPath", 4 * IN_QUERY / 3),
]
