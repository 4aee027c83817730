"""How many layers each pipeline stage gets."""

from typing import Any

from stepjudge.parallel.anatomy import Anatomy


def head_cost(model: Any, length: int) -> float:
    """The output head's FLOPs, in average layers. The embedding is a lookup, and costs none."""
    anatomy, config = Anatomy.of(model, "Pipeline"), model.config
    weights = 0.0
    for name, weight in anatomy.layers.named_parameters():
        if weight.dim() == 3 and ".experts." in name:  # A token meets only some of them.
            weights += weight[:1].numel() * (getattr(config, "num_experts_per_tok", None) or 1)
        elif weight.dim() > 1:
            weights += weight.numel()
    # Two products with half of the row, on average, since attention is causal.
    heads = getattr(config, "num_attention_heads", 0)
    width = heads * (vars(config).get("head_dim") or 0) or anatomy.table.weight.size(1)
    return float(anatomy.head.weight.numel() / (weights / len(anatomy.layers) + width * length))


def balance(layers: int, head: float, ranks: int, stages_per_rank: int) -> list[int]:
    """Layers for each stage, so that the busiest rank has the least work.

    Stage s is on rank s % ranks. The last stage has the head, and perhaps nothing else.
    """
    stages = ranks * stages_per_rank
    if layers < stages - 1:
        raise ValueError(
            f"{layers} layers and a head can't fill {stages} stages. "
            "Lower pp_size or stages_per_rank."
        )
    counts = [1] * (stages - 1) + [0]

    def load(stage: int) -> float:
        return counts[stage] + head * (stage == stages - 1)

    # Layers all cost the same, so giving each to the idlest rank is optimal. In a tie, a later
    # stage is better: it keeps fewer micro-batches' activations.
    for _ in range(layers - sum(counts)):
        idlest = min(
            reversed(range(stages)),
            key=lambda stage: (sum(map(load, range(stage % ranks, stages, ranks))), load(stage)),
        )
        counts[idlest] += 1
    return counts
