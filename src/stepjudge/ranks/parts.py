"""The part of a returned tensor that this rank holds, found with no word to any other rank."""

from dataclasses import dataclass, replace

import torch
from torch.distributed.tensor import DTensor

from stepjudge.protocol.messages import Piece, Unreduced
from stepjudge.ranks import torch_internals as internals
from stepjudge.ranks.crash import InvalidResult


@dataclass(frozen=True)
class Part:
    local: torch.Tensor
    piece: Piece
    ranks: tuple[int, ...]
    """Who holds the rest of the tensor."""
    term_of: DTensor | None = None
    """The tensor with a `Partial` placement, for as long as `local` is only one term of it."""

    @property
    def rows_after(self) -> int:
        """How many rows of the whole tensor follow this part's last."""
        return max(0, self.piece.whole[0] - self.piece.end(0))

    def last_row(self) -> "Part":
        piece = self.piece
        gaps = tuple((dim - 1, at, length) for dim, at, length in piece.gaps if dim)
        whole, start, shape = piece.whole[1:], piece.start[1:], piece.shape[1:]
        row = Piece(name=piece.name, whole=whole, start=start, shape=shape, gaps=gaps)
        return replace(self, local=self.local[-1], piece=row)

    def unreduced(self) -> Unreduced:
        assert self.term_of is not None
        mesh, placements = self.term_of.device_mesh, self.term_of.placements
        places = zip(placements, mesh.get_coordinate() or (), strict=True)
        peers = mesh.mesh[tuple(slice(None) if p.is_partial() else at for p, at in places)]
        form = f"{placements} {self.local.dtype} {self.piece.shape}"[:300]
        return Unreduced(name=self.piece.name, ranks=peers.flatten().tolist(), form=form)

    def reduced(self) -> "Part":
        """A collective, which all the ranks of `unreduced` must join."""
        assert self.term_of is not None
        try:
            local = internals.reduce_terms(self.local, self.term_of)
        except RuntimeError as error:
            raise InvalidResult(
                f"{self.piece.name} is a Partial DTensor that can't be reduced: {error}\n"
                "Return its full_tensor(), taken while its process group is still up."
            ) from None
        return replace(self, local=_arrived(local), term_of=None)


def part_of(name: str, tensor: torch.Tensor, rank: int) -> Part | None:
    """None for a tensor that counts as absent. A part may still be empty."""
    whole = tuple(tensor.size())
    if isinstance(tensor, internals.ShardedTensor):
        return _of_sharded_tensor(name, tensor, whole, rank)
    if not tensor.numel() or tensor.is_meta:
        return None
    if isinstance(tensor, DTensor):
        return _of_dtensor(name, tensor, whole)
    piece = Piece(name=name, whole=whole, start=(0,) * len(whole), shape=whole)
    return Part(_arrived(tensor.detach()), piece, (rank,))


def _of_dtensor(name: str, tensor: DTensor, whole: tuple[int, ...]) -> Part | None:
    if tensor.device_mesh.get_coordinate() is None:
        return None
    start = [0] * len(whole)
    gaps: list[tuple[int, int, int]] = []
    for dim, indices in internals.shard_indices(tensor).items():
        start[dim] = int(indices[0]) if len(indices) else 0
        skipped = indices.diff() - 1
        gaps += [(dim, at + 1, int(skipped[at])) for at in skipped.nonzero().flatten().tolist()]
    with torch.no_grad():
        local = _arrived(tensor.to_local().detach())
    piece = Piece(name=name, whole=whole, start=start, shape=tuple(local.shape), gaps=gaps)
    is_term = local.numel() and any(place.is_partial() for place in tensor.placements)
    ranks = tuple(tensor.device_mesh.mesh.flatten().tolist())
    return Part(local, piece, ranks, tensor if is_term else None)


def _of_sharded_tensor(
    name: str, tensor: internals.ShardedTensor, whole: tuple[int, ...], rank: int
) -> Part | None:
    """What FSDP1 has in a sharded state dict."""
    if not (shards := [shard for shard in tensor.local_shards() if shard.tensor.numel()]):
        return None
    if len(shards) > 1:
        raise InvalidResult(
            f"{name} is a ShardedTensor with {len(shards)} shards on one rank. "
            "Give each rank one shard, or return a DTensor."
        )
    local, start = shards[0].tensor.detach(), shards[0].metadata.shard_offsets
    places = (shard.placement for shard in tensor.metadata().shards_metadata)
    ranks = {rank} | {own for place in places if place and (own := place.rank()) is not None}
    piece = Piece(name=name, whole=whole, start=start, shape=tuple(local.shape))
    return Part(local, piece, tuple(sorted(ranks)))


def _arrived(tensor: torch.Tensor) -> torch.Tensor:
    """It may be the result of a collective that is still running."""
    return tensor.trigger_wait() if hasattr(tensor, "trigger_wait") else tensor
