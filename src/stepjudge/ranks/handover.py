"""A rank's side of the handover: saying what it holds.

None of this is trusted. The judge checks the offer and reads the bytes for itself.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from stepjudge.protocol.messages import ITEM_SIZE, LOGITS, LOSS, TOKENS, Logits, Offer, Piece
from stepjudge.ranks.crash import InvalidResult
from stepjudge.ranks.parts import Part, part_of
from stepjudge.ranks.torch_internals import WRAPPER_PREFIXES
from stepjudge.ranks.world import Setup

_FIELDS = (LOGITS, TOKENS, LOSS, "final_state")


class Handover:
    """One rank's result. Only `reduce` involves other ranks, and only the judge can call for it."""

    def __init__(self, result: Any, setup: Setup, rank: int) -> None:
        self._setup, self._rank = setup, rank
        self._known = setup.layout.by_name()
        self._parts: dict[str, Part] = {}
        logits, tokens, loss, state = _fields(result, rank)
        self._numbers = {TOKENS: tokens, LOSS: loss}
        for field, value in self._numbers.items():
            if isinstance(value, torch.Tensor):
                self._numbers[field] = None
                self._keep(self._part(field, value, field))
        self._logits = self._keep_last_row(self._part(LOGITS, logits, LOGITS))
        for name, key in _keys(state, self._known).items():
            self._keep(self._part(name, state[key], f"final_state[{key!r}]"))

    @property
    def held(self) -> dict[str, torch.Tensor]:
        """The local tensor of each piece, by its name."""
        return {name: part.local for name, part in self._parts.items() if part.term_of is None}

    def offer(self) -> Offer:
        held = self.held
        terms = {name: part for name, part in self._parts.items() if name not in held}
        state: dict[object, Piece] = {}
        for name, local in held.items():
            if weight := self._known.get(name):
                piece = self._parts[name].piece
                # A tied weight comes under both its names. One copy of the same memory is enough.
                place = (local.data_ptr(), local.stride(), piece.start, piece.shape)
                state.setdefault((weight.name, place), piece)
        item = ITEM_SIZE[self._setup.task.dtype]
        return Offer(
            total_tokens=_count(_number(held.get(TOKENS, self._numbers[TOKENS]), TOKENS)),
            final_loss=_number(held.get(LOSS, self._numbers[LOSS]), LOSS),
            logits=None if LOGITS in terms else self._logits,
            state=tuple(state.values()),
            wider_dtype=any(held[piece.name].element_size() > item for piece in state.values()),
            unreduced=tuple(part.unreduced() for part in terms.values()),
        )

    def reduce(self, names: Iterable[str]) -> None:
        for name in names:
            self._parts[name] = self._parts[name].reduced()

    def _part(self, name: str, value: Any, what: str) -> Part | None:
        if value is None:
            return None
        if not isinstance(value, torch.Tensor):
            raise InvalidResult(f"{what} is a {type(value).__name__}, not a tensor or a DTensor.")
        return part_of(name, value, self._rank)

    def _keep(self, part: Part | None) -> None:
        if part and part.local.numel():
            self._parts[part.piece.name] = part

    def _keep_last_row(self, part: Part | None) -> Logits | None:
        if part is None:
            return None
        shape = part.piece.whole
        if len(shape) != 3 or not part.local.numel():
            return Logits(shape=shape, ranks=part.ranks, last_row=None)
        self._keep(row := part.last_row())
        return Logits(shape=shape, ranks=part.ranks, last_row=row.piece, rows_after=part.rows_after)


def _fields(result: Any, rank: int) -> list[Any]:
    if result is None and rank > 0:
        return [None] * len(_FIELDS)
    values = []
    for field in _FIELDS:
        try:
            values.append(getattr(result, field))
        except AttributeError:
            if hasattr(type(result), field):
                raise  # The bug is inside a property.
            raise InvalidResult(
                f"inner_steps returned a {type(result).__name__} with no attribute {field}. "
                f"Return an object with {', '.join(_FIELDS)}; a field may be None."
            ) from None
    return values


def _keys(state: Any, known: Mapping[str, object]) -> dict[str, Any]:
    """The key under which the file has each weight, by the weight's name."""
    if state is None:
        return {}
    if not isinstance(state, Mapping):
        raise InvalidResult(f"final_state is a {type(state).__name__}, not a dict of tensors.")
    names = {key: key if key in known else WRAPPER_PREFIXES.sub("", str(key)) for key in state}
    return {name: key for key, name in names.items() if name in known}


def _number(value: Any, field: str) -> float | None:
    try:
        return None if value is None else float(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise InvalidResult(f"{field} is a {type(value).__name__}, not one number.") from None


def _count(number: float | None) -> int | None:
    if number is not None and not (number.is_integer() and abs(number) < 2**53):
        raise InvalidResult(f"total_tokens is {number}, not a count.")
    return None if number is None else int(number)
