"""Trying a model on a few tokens, to count their work and to refuse what can't be judged.

Honest files cut a batch into micro-batches and rows into pieces as they like. They all get one
result only if a token's logits depend on nothing but the weights and its own row up to that token.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from stepjudge.benchmark.hollow import Hollow
from stepjudge.benchmark.work import Work, WorkCounter

_LENGTH = 32
_ROUNDING = {torch.float32: 1e-4, torch.bfloat16: 3e-2}
_NOT_CAUSAL = (
    "its logits depend on later tokens, so it isn't causal; an encoder's family needs "
    '"is_decoder": true in benchmark_model_config.'
)
_MIXES_ROWS = (
    "a row's logits depend on the other rows of its micro-batch, so honest files would disagree; "
    "choose another model."
)
_RANDOM = (
    "two passes over the same tokens give different logits in training mode, so no run could be "
    "repeated; switch off its noise in benchmark_model_config, or choose another model."
)
_UNEVEN = (
    "its work varies from token to token, so no count of FLOPs would be right; choose a model "
    "that sends every token to the same number of experts."
)


class Unjudgeable(ValueError):
    """Its message is a whole reason, about "it"."""


def probe(default: Any, eager: Any, sequence_length: int) -> Work:
    """Both are the same model on the meta device, with the default attention and with eager."""
    _check_weights(default)
    length = min(sequence_length - 1, _LENGTH)
    vocab_size = default.config.get_text_config().vocab_size
    first, second = torch.randint(vocab_size, (2, 2, length))
    # The passes share only the start of their first row.
    shared = (length + 1) // 2
    second[0, :shared] = first[0, :shared]
    with _running("forward and backward"):
        _check_gradients(Hollow(default), first, shared)
    with _running("with eager attention"):
        hollow = Hollow(eager)
        (logits, work), (others, other_work) = (_counted(hollow, ids) for ids in (first, second))
        if logits.shape != (*first.shape, vocab_size):
            raise Unjudgeable(
                f"it gives logits of shape {list(logits.shape)} for {list(first.shape)} tokens, "
                f"and not {vocab_size} for each token; choose another model."
            )
        if _differ(logits[0, :shared], others[0, :shared]):
            raise Unjudgeable(_why_they_differ(hollow, first, second, logits))
    if work != other_work:
        raise Unjudgeable(_UNEVEN)
    return work


@contextmanager
def _running(how: str) -> Iterator[None]:
    try:
        yield
    except Unjudgeable:
        raise
    except Exception as error:
        words = " ".join(str(error).split())[:300].removesuffix(".")
        raise Unjudgeable(
            f"it can't run {how} on tokens alone ({type(error).__name__}: {words}); check its "
            "config and the benchmark's dtype."
        ) from error


def _check_weights(model: Any) -> None:
    for name, parameter in model.named_parameters():
        if not parameter.is_floating_point():
            raise Unjudgeable(f"its weight {name} holds integers; choose another model.")


def _check_gradients(hollow: Hollow, tokens: Tensor, shared: int) -> None:
    """Unlike a comparison of logits, this sees the faintest leak: no gradient is exactly zero."""
    embedded: list[Tensor] = []

    def keep(module: object, inputs: object, output: Tensor) -> Tensor:
        embedded.append(output.detach().requires_grad_())
        return embedded[-1].clone()

    hollow.model.get_input_embeddings().register_forward_hook(keep)
    with hollow, torch.enable_grad():
        start = hollow.model(input_ids=tokens).logits[0, :shared]
        start.backward(torch.randn_like(start))
    for output in embedded:
        if output.grad is not None and output.shape[:2] == tokens.shape:
            if output.grad[0, shared:].nan_to_num().any():
                raise Unjudgeable(_NOT_CAUSAL)
            if output.grad[1].nan_to_num().any():
                raise Unjudgeable(_MIXES_ROWS)


def _counted(hollow: Hollow, tokens: Tensor) -> tuple[Tensor, Work]:
    hollow.observer = counter = WorkCounter(hollow, *tokens.shape)
    with hollow, torch.no_grad():
        logits = hollow.model(input_ids=tokens).logits
    return logits, counter.work()


def _why_they_differ(hollow: Hollow, first: Tensor, second: Tensor, logits: Tensor) -> str:
    if _differ(logits, _counted(hollow, first)[0]):
        return _RANDOM
    beside_another = _counted(hollow, torch.stack([first[0], second[1]]))[0]
    return _MIXES_ROWS if _differ(logits[0], beside_another[0]) else _NOT_CAUSAL


def _differ(logits: Tensor, others: Tensor) -> bool:
    limit = _ROUNDING.get(logits.dtype, 0) * logits.float().norm()
    return bool((logits.float() - others.float()).norm() > limit)
