import itertools

import pytest
import torch

from stepjudge.parallel.balance import balance, head_cost
from stepjudge.parallel.schedules import count_micro_batches
from tests.parallel.oracle import make_model


def busiest(counts, head, ranks):
    loads = [*counts[:-1], counts[-1] + head]
    return max(sum(loads[rank::ranks]) for rank in range(ranks))


@pytest.mark.parametrize(("ranks", "per_rank"), [(1, 2), (2, 1), (2, 2), (3, 1), (4, 1)])
def test_no_split_gives_the_busiest_rank_less(ranks, per_rank):
    stages = ranks * per_rank
    for layers, head in itertools.product(range(stages - 1, 10), (0.2, 1, 2.5, 4, 20)):
        splits = [
            [*counts, layers - sum(counts)]
            for counts in itertools.product(range(1, layers + 1), repeat=stages - 1)
            if sum(counts) <= layers
        ]
        ours = balance(layers, head, ranks, per_rank)
        assert ours in splits
        assert busiest(ours, head, ranks) == min(busiest(s, head, ranks) for s in splits)


def test_the_production_head_is_worth_four_layers():
    with torch.device("meta"):
        model = make_model(
            vocab_size=262_145,
            hidden_size=3584,
            intermediate_size=18_944,
            num_attention_heads=28,
            num_key_value_heads=4,
        )
    head = head_cost(model, 1023)
    assert head == pytest.approx(4, abs=0.05)
    assert head_cost(model, 32_768) < 3
    assert balance(28, head, 4, 1) == [8, 8, 8, 4]
    assert balance(28, head, 4, 2) == [4] * 7 + [0]


@pytest.mark.parametrize(
    ("schedule", "ranks", "rows", "wanted", "expected"),
    [
        ("1f1b", 2, 16, 7.9, 8),
        ("1f1b", 4, 16, 64, 16),
        ("1f1b", 4, 16, 0.5, 4),
        ("1f1b", 4, 3, 0.5, 3),
        ("1f1b", 3, 16, 16, 16),
        ("zero_bubble", 3, 16, 16, 8),
        ("interleaved", 2, 5, 5, 1),
    ],
)
def test_the_count_of_micro_batches(schedule, ranks, rows, wanted, expected):
    assert count_micro_batches(schedule, ranks, rows, wanted) == expected
