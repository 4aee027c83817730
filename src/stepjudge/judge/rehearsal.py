"""A rehearsal: a file written for CUDA, judged on CPU ranks with a small model."""

import ast

from stepjudge.contract.errors import SubmissionError
from stepjudge.contract.source import Source
from stepjudge.hparams.file import load_hparams
from stepjudge.hparams.settings import Hparams
from stepjudge.static_check.syntax import parse


def rehearsal_hparams(source: Source, wanted: Hparams) -> Hparams:
    """A CPU benchmark keeps its model. One for GPUs lends the small one what a file relies on."""
    hparams = wanted
    if wanted.device == "cuda":
        small = load_hparams("rehearsal", ranks=wanted.ranks)
        lent = ("benchmark_batch_size", "gradient_checkpointing", "optimizer", "static_check")
        hparams = small.model_copy(update={key: getattr(wanted, key) for key in lent})
    return hparams.model_copy(update={"dtype": "bfloat16"} if _names_bfloat16(source) else {})


def _names_bfloat16(source: Source) -> bool:
    try:
        nodes = ast.walk(parse(source))
    except SubmissionError:  # The static check will say so.
        return False
    names = (n.attr if isinstance(n, ast.Attribute) else getattr(n, "id", None) for n in nodes)
    return "bfloat16" in names
