"""A rank's side of the handover: saying what it holds.

None of this is trusted. The judge checks the offer and reads the bytes for itself.
"""

from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate

from stepjudge.protocol.messages import ITEM_SIZE, LOGITS, Logits, Offer, Piece
from stepjudge.ranks.crash import InvalidResult
from stepjudge.ranks.torch_internals import WRAPPER_PREFIXES, shard_start
from stepjudge.ranks.world import Setup

_FIELDS = ("final_logits", "total_tokens", "final_loss", "final_state")


def collect(result: Any, setup: Setup) -> tuple[Offer, dict[str, torch.Tensor]]:
    """Describe a result, and return the local tensor of each piece by its name."""
    logits, tokens, loss, state = _fields(result)
    held: dict[str, torch.Tensor] = {}
    pieces = []
    seen = set()
    known = setup.layout.by_name()
    for name, tensor in _named(state, known).items():
        local, piece = _local(name, tensor)
        # A tied weight comes under both its names, and one copy of the same memory is enough.
        identity = (known[name].name, local.data_ptr(), local.stride(), piece.start, piece.shape)
        if local.numel() and identity not in seen:
            seen.add(identity)
            held[name] = local
            pieces.append(piece)
    wider = any(tensor.element_size() > ITEM_SIZE[setup.task.dtype] for tensor in held.values())
    offer = Offer(
        total_tokens=_tokens(tokens),
        final_loss=_number(loss, "final_loss"),
        logits=_logits(logits, held) if _present(logits, "final_logits") else None,
        state=tuple(pieces),
        wider_dtype=wider,
    )
    return offer, held


def _fields(result: Any) -> list[Any]:
    if result is None and dist.get_rank() > 0:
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


def _named(state: Any, known: Mapping[str, object]) -> dict[str, torch.Tensor]:
    if state is None:
        return {}
    if not isinstance(state, Mapping):
        raise InvalidResult(f"final_state is a {type(state).__name__}, not a dict of tensors.")
    names = {key: key if key in known else WRAPPER_PREFIXES.sub("", str(key)) for key in state}
    return {
        name: tensor
        for key, name in names.items()
        if name in known and _present(tensor := state[key], f"final_state[{key!r}]")
    }


def _present(value: Any, what: str) -> bool:
    if value is None:
        return False
    if not isinstance(value, torch.Tensor) or type(value).__name__ == "ShardedTensor":
        raise InvalidResult(f"{what} is a {type(value).__name__}, not a tensor or a DTensor.")
    return value.numel() > 0 and not value.is_meta


def _local(name: str, tensor: torch.Tensor) -> tuple[torch.Tensor, Piece]:
    whole, start = tuple(tensor.shape), (0,) * tensor.dim()
    tensor = tensor.detach()
    if isinstance(tensor, DTensor):
        mesh = tensor.device_mesh
        summed = [Replicate() if place.is_partial() else place for place in tensor.placements]
        if summed != list(tensor.placements):
            tensor = tensor.redistribute(mesh, summed)
        if mesh.get_coordinate() is not None:
            start = shard_start(tensor)
        tensor = tensor.to_local()
    if hasattr(tensor, "trigger_wait"):  # The result of a collective that may still be running.
        tensor = tensor.trigger_wait()
    return tensor, Piece(name=name, whole=whole, start=start, shape=tuple(tensor.shape))


def _logits(tensor: torch.Tensor, held: dict[str, torch.Tensor]) -> Logits:
    sharded = isinstance(tensor, DTensor)
    ranks = tensor.device_mesh.mesh.flatten().tolist() if sharded else [dist.get_rank()]  # type: ignore[attr-defined]
    last_row = None
    if tensor.dim() == 3:
        local, box = _local(LOGITS, tensor)
        if local.numel() and box.start[0] + box.shape[0] == box.whole[0]:
            held[LOGITS] = local[-1]
            last_row = Piece(
                name=LOGITS, whole=box.whole[1:], start=box.start[1:], shape=box.shape[1:]
            )
    return Logits(shape=tuple(tensor.shape), ranks=tuple(ranks), last_row=last_row)


def _number(value: Any, field: str) -> float | None:
    if isinstance(value, torch.Tensor):
        if not _present(value, field):
            return None
        value = _local(field, value)[0]
    try:
        return None if value is None else float(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise InvalidResult(f"{field} is a {type(value).__name__}, not one number.") from None


def _tokens(value: Any) -> int | None:
    number = _number(value, "total_tokens")
    if number is not None and not (number.is_integer() and abs(number) < 2**53):
        raise InvalidResult(f"total_tokens is {number}, not a count.")
    return None if number is None else int(number)
