"""Context parallelism: every row is split between the ranks of a group."""

from collections.abc import Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributed import ProcessGroup
from torch.nn.attention.bias import CausalBias, CausalVariant

from stepjudge.parallel.groups import require_count, require_group
from stepjudge.parallel.route import Route


class Zigzag:
    """How rows of `length` tokens are split over `group`. Tensors are `[rows, tokens, ...]`.

    A row is padded at its end and cut into 2n chunks. Rank r of n has chunks r and 2n − 1 − r, an
    early one and a late one, so causal attention costs every rank the same.

    For packed rows, `documents` is the whole `[rows, length]` of ids, and a document starts
    wherever the id changes. Positions, attention and `roll` then keep within a document.
    """

    def __init__(
        self,
        length: int,
        group: ProcessGroup,
        device: torch.device | str,
        *,
        documents: Tensor | None = None,
    ) -> None:
        require_group(group, "groups.cp")
        require_count("length", length)
        self._length, self._group, self._device = length, group, torch.device(device)
        ranks = group.size()
        chunks = [[r, 2 * ranks - 1 - r] for r in range(ranks)] if ranks > 1 else [[0]]
        count = ranks * len(chunks[0])
        self._chunk_size = -(-length // count)
        places = torch.arange(count * self._chunk_size)
        self._held = places.view(count, -1)[torch.tensor(chunks)].flatten(1)
        self._chunk_ends = [(chunk + 1) * self._chunk_size for chunk in chunks[group.rank()]]
        self._causal = {end: _lower_right(self._chunk_size, end) for end in self._chunk_ends}
        self._own = self._held[group.rank()].to(device)
        # Padding reads as the row's last token, so that every index is in range.
        self._real = self._own.clamp(max=length - 1)
        self._rolls: dict[int, Route] = {}

        self._starts = None if documents is None else _starts(documents.to(device), length)
        start = 0 if self._starts is None else self._starts[:, self._real]
        self.positions = self._real[None] - start
        """Of this rank's tokens: `[1, tokens]`, or `[rows, tokens]` if the rows are packed."""

    def shard(self, whole: Tensor, *, fill: float) -> Tensor:
        """This rank's tokens. Padding is `fill`: for labels, that must be their ignore_index."""
        _check_tokens("shard", whole, 1, self._length)
        return _keep(whole[:, self._real], (self._own < self._length)[None], fill)

    def gather(self, shard: Tensor) -> Tensor:
        """The whole rows on every rank, in order and without padding."""
        self._check("gather", shard, 1)
        return self._everything(shard, 1)

    def roll(self, shard: Tensor, shift: int = -1, *, fill: float) -> Tensor:
        """`torch.roll` along the whole row, but with `fill` for whatever would wrap around.

        So −1 turns tokens into labels, and −k into the labels k ahead.
        """
        self._check("roll", shard, 1, whole_batch=True)
        if shift not in self._rolls:
            origins = self._held - shift
            wanted = torch.where(self._in_row(origins), origins, self._held)
            self._rolls[shift] = self._route(wanted.unbind())
        origins = self._own - shift
        kept = (self._in_row(origins) & self._in_row(self._own))[None]
        if (starts := self._starts) is not None:
            kept = kept & (starts[:, origins.clamp(0, self._length - 1)] == starts[:, self._real])
        return _keep(self._rolls[shift](shard, 1), kept, fill)

    def attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        scale: float | None = None,
        window: int | None = None,
    ) -> Tensor:
        """Causal attention over the whole row, for shards of `[rows, heads, tokens, head size]`.

        Keys and values may have fewer heads. `window` is how many tokens each sees, with itself.
        """
        for tensor in (query, key, value):
            self._check("attention", tensor, 2, whole_batch=True)
        if window is not None:
            require_count("window", window)
        key, value = self._past(torch.cat([key, value], 3), 2).tensor_split([key.size(3)], 3)
        masks = [self._mask(end, window) for end in self._chunk_ends]
        if not isinstance(masks[-1], CausalBias) and key.size(1) != query.size(1):
            # CUDA's kernel for a mask takes no shared heads, and its fallback holds every score.
            shared = query.size(1) // key.size(1)
            key, value = key.repeat_interleave(shared, 1), value.repeat_interleave(shared, 1)
        chunks = query.split(self._chunk_size, 2)
        outputs = [
            F.scaled_dot_product_attention(
                chunk,
                key[:, :, :end],
                value[:, :, :end],
                mask,
                scale=scale,
                enable_gqa=key.size(1) != query.size(1),
            )
            for chunk, end, mask in zip(chunks, self._chunk_ends, masks, strict=True)
        ]
        return torch.cat(outputs, 2)

    def _mask(self, end: int, window: int | None) -> Tensor:
        """For the chunk of queries that ends at `end`, over the keys up to there."""
        if self._starts is None and (window is None or window >= end):
            return self._causal[end]
        keys = torch.arange(end, device=self._device)
        queries = keys[-self._chunk_size :, None]
        seen = (keys <= queries) & (keys > queries - (window or end))
        if self._starts is None:
            return seen
        return (seen & (keys >= self._starts[:, queries.clamp(max=self._length - 1)]))[:, None]

    @cached_property
    def _past(self) -> Route:
        """To each rank, everything up to its last token."""
        return self._route([torch.arange(last + 1) for last in self._held[:, -1].tolist()])

    @cached_property
    def _everything(self) -> Route:
        return self._route([torch.arange(self._length)] * self._group.size())

    def _route(self, wanted: Sequence[Tensor]) -> Route:
        return Route(self._held, wanted, self._group, self._device)

    def _in_row(self, places: Tensor) -> Tensor:
        return (places >= 0) & (places < self._length)

    def _check(self, method: str, shard: Tensor, dim: int, *, whole_batch: bool = False) -> None:
        _check_tokens(method, shard, dim, len(self._own))
        if whole_batch and self._starts is not None and len(shard) != len(self._starts):
            raise ValueError(
                f"Zigzag.{method} got {len(shard)} rows, and documents has {len(self._starts)}. "
                "Make a Zigzag for each packed micro-batch."
            )


def _lower_right(queries: int, keys: int) -> CausalBias:
    """A mask that flash attention can take. `causal_lower_right` would allocate queries × keys."""
    bias = torch.empty(0).as_subclass(CausalBias)
    CausalBias.__init__(bias, CausalVariant.LOWER_RIGHT, queries, keys)
    return bias


def _starts(documents: Tensor, length: int) -> Tensor:
    """For each token, the place where its document starts."""
    if documents.shape[1:] != (length,):
        raise ValueError(f"documents must be [rows, {length}], not {list(documents.shape)}.")
    places = torch.arange(length, device=documents.device)
    return (places * (documents != documents.roll(1, 1))).cummax(1).values


def _check_tokens(method: str, tensor: Tensor, dim: int, tokens: int) -> None:
    if tensor.dim() <= dim or tensor.size(dim) != tokens:
        raise ValueError(
            f"Zigzag.{method} takes {tokens} tokens in dimension {dim}, not {list(tensor.shape)}."
        )


def _keep(tensor: Tensor, kept: Tensor, fill: float) -> Tensor:
    return tensor.masked_fill(~kept.view(*kept.shape, *[1] * (tensor.dim() - 2)), fill).contiguous()
