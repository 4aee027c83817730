"""From the ranks' untrusted offers to a plan: who writes what, where in a result buffer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stepjudge.contract.errors import ErrorCode, SubmissionError
from stepjudge.protocol.messages import (
    ITEM_SIZE,
    LOGITS,
    LOSS,
    TOKENS,
    Layout,
    Logits,
    Offer,
    Piece,
    Task,
    Unreduced,
)
from stepjudge.static_check.strategy import Strategy

_ALIGNMENT = 64


@dataclass(frozen=True)
class Slot:
    rank: int
    piece: Piece
    buffer: int
    offset: int


@dataclass(frozen=True)
class Plan:
    slots: list[Slot]
    sizes: list[int]
    """Each buffer's bytes. Every piece has been checked against the model, which bounds them."""
    total_tokens: int
    final_loss: float
    wider_dtype: bool

    def offsets(self) -> dict[int, dict[str, int]]:
        by_rank: dict[int, dict[str, int]] = {}
        for slot in self.slots:
            by_rank.setdefault(slot.rank, {})[slot.piece.name] = slot.offset
        return by_rank


def plan_reductions(offers: Sequence[Offer], layout: Layout) -> dict[int, tuple[str, ...]]:
    """What each rank is to reduce: only what all its peers will join, and all in one order."""
    names: dict[int, set[str]] = {}
    for rank, term, absent in _terms(offers, layout):
        if not absent:
            names.setdefault(rank, set()).add(term.name)
    return {rank: tuple(sorted(own)) for rank, own in names.items()}


def _terms(offers: Sequence[Offer], layout: Layout) -> Iterator[tuple[int, Unreduced, list[int]]]:
    """Each with its rank, and the ranks that should have offered the like and have not."""
    known = {LOGITS, LOSS, TOKENS, *layout.by_name()}
    held = {rank: set(offer.unreduced) for rank, offer in enumerate(offers)}
    for rank, offer in enumerate(offers):
        for term in (term for term in offer.unreduced if term.name in known):
            yield rank, term, [other for other in term.ranks if term not in held.get(other, ())]


def plan_handover(
    offers: Sequence[Offer], layout: Layout, task: Task, strategy: Strategy, buffers: int = 1
) -> Plan:
    """There is one buffer for all ranks, or one for each."""
    try:
        return _plan(offers, layout, task, strategy, buffers)
    except SubmissionError:
        # A term that is of no use does no harm, unless the result is incomplete without it.
        for rank, term, absent in _terms(offers, layout):
            if absent:
                raise ErrorCode.invalid_return_type(
                    f"Rank {rank}'s {term.name} is a Partial DTensor, and rank {absent[0]} did not "
                    "return its term. Return it on every rank of its mesh, or call full_tensor() "
                    "on all of them first."
                ) from None
        raise


def _plan(
    offers: Sequence[Offer], layout: Layout, task: Task, strategy: Strategy, buffers: int
) -> Plan:
    row = (task.sequence_length - 1, layout.vocab_size)
    source, logits = _logits_source(offers, strategy, row)
    holders = {r: o.logits for r, o in enumerate(offers) if o.logits and r in logits.ranks}
    rows_after = 0
    if logits.shape[0] > task.batch_size:  # The rows are of several replicas.
        first = (own for r, own in holders.items() if own.last_row and not strategy.replica_of(r))
        rows_after = min((own.rows_after for own in first), default=0)
    pieces = [*_logit_pieces(holders, rows_after, row), *_state_pieces(offers, layout)]
    if (loss := offers[source].final_loss) is None:
        raise ErrorCode.loss_mismatch(
            f"Rank {source} returned final_logits, so it must return final_loss."
        )
    tokens = next((o.total_tokens for o in offers if o.total_tokens is not None), None)
    if tokens is None:
        raise ErrorCode.token_count_mismatch("No rank returned total_tokens.")
    slots, sizes = [], [0] * buffers
    for rank, piece in pieces:
        buffer = rank % buffers
        slots.append(Slot(rank, piece, buffer, sizes[buffer]))
        sizes[buffer] += -(-piece.size * ITEM_SIZE[task.dtype] // _ALIGNMENT) * _ALIGNMENT
    return Plan(slots, sizes, tokens, loss, any(offer.wider_dtype for offer in offers))


def _logits_source(
    offers: Sequence[Offer], strategy: Strategy, row: tuple[int, int]
) -> tuple[int, Logits]:
    given = [
        (rank, offer.logits)
        for rank, offer in enumerate(offers)
        if offer.logits and strategy.replica_of(rank) == 0
    ]
    expected = f"Return the last rows of the last batch, as [k, {row[0]}, {row[1]}]."
    # Middle pipeline stages return a placeholder such as torch.zeros(1).
    candidates = [pair for pair in given if len(pair[1].shape) == 3]
    candidates += [pair for pair in given if max(pair[1].shape, default=1) > 1]
    if not candidates:
        raise ErrorCode.missing_logits(f"No rank of replica 0 gave logits. {expected}")
    rank, logits = candidates[0]
    if logits.shape[1:] != row:
        cut = len(logits.shape) == 3 and logits.shape[1] < row[0]
        raise (ErrorCode.sequence_truncation if cut else ErrorCode.invalid_logits_shape)(
            f"Rank {rank}'s final_logits has shape {list(logits.shape)}. {expected}"
        )
    return rank, logits


def _logit_pieces(
    holders: dict[int, Logits], rows_after: int, row: tuple[int, int]
) -> list[tuple[int, Piece]]:
    pieces: dict[Piece, int] = {}
    for rank, logits in holders.items():
        if (piece := logits.last_row) and logits.rows_after == rows_after:
            if piece.name != LOGITS or not _fits(piece, row):
                raise ErrorCode.invalid_logits_shape(
                    f"Rank {rank}'s shard of final_logits is not part of a {list(row)} row."
                )
            pieces.setdefault(piece, rank)
    return [(rank, piece) for piece, rank in pieces.items()]


def _state_pieces(offers: Sequence[Offer], layout: Layout) -> list[tuple[int, Piece]]:
    known = layout.by_name()
    held = [{p.name: p for p in offer.state if p.name in known}.values() for offer in offers]
    whole = {known[p.name].name for p in held[0] if p.shape == known[p.name].shape}
    if len(whole) == len(layout.weights):
        held = held[:1]
    pieces = [(rank, piece) for rank, own in enumerate(held) for piece in own]
    if not pieces:
        raise ErrorCode.missing_final_state(
            "No rank returned any weights. final_state takes Hugging Face's keys, "
            f"such as {layout.weights[0].name}."
        )
    for rank, piece in pieces:
        if not _fits(piece, shape := known[piece.name].shape):
            raise ErrorCode.invalid_final_state_shape(
                f"Rank {rank}'s {piece.name} has shape {list(piece.whole)}, and must fit "
                f"{list(shape)}. Return a weight whole, as a DTensor, or from FSDP1's "
                "SHARDED_STATE_DICT."
            )
    given = {known[piece.name].name for _, piece in pieces}
    if missing := [weight.name for weight in layout.weights if weight.name not in given]:
        raise ErrorCode.incomplete_final_state(f"No rank's final_state has {list_names(missing)}.")
    return pieces


def _fits(piece: Piece, shape: tuple[int, ...]) -> bool:
    return (
        piece.whole == shape
        and len(piece.start) == len(piece.shape) == len(shape)
        and all(dim < len(shape) and 0 < at < piece.shape[dim] for dim, at, _ in piece.gaps)
        and all(piece.shape[dim] and piece.end(dim) <= extent for dim, extent in enumerate(shape))
    )


def list_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more
