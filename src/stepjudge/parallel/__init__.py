"""Parts for parallel training that a submission may import."""

from stepjudge.parallel.context import context_parallel
from stepjudge.parallel.cross_entropy import chunked_head_loss, vocab_parallel_cross_entropy
from stepjudge.parallel.experts import expert_parallel, own_rows
from stepjudge.parallel.groups import ProcessGroups
from stepjudge.parallel.logits import head_weight
from stepjudge.parallel.pipeline import Pipeline
from stepjudge.parallel.reduction import TokenMean, reduce_gradients
from stepjudge.parallel.tensor import tensor_parallel
from stepjudge.parallel.zigzag import Zigzag

__all__ = [
    "Pipeline",
    "ProcessGroups",
    "TokenMean",
    "Zigzag",
    "chunked_head_loss",
    "context_parallel",
    "expert_parallel",
    "head_weight",
    "own_rows",
    "reduce_gradients",
    "tensor_parallel",
    "vocab_parallel_cross_entropy",
]
