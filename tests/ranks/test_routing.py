"""Where a trusted run sends a token whose router can't tell two experts apart."""

import pytest
import torch
from torch import nn

from stepjudge.ranks.trusted.routing import break_ties, closest_calls_flipped

CLEAR, CLOSE, TIED, BLANK = [4, 1, 3, 2], [4, 1, 3, 2.9], [4, 1, 3, 3 - 1e-6], [0, 0, 0, 0]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.Linear(1, 1)

    def forward(self, scores):
        scores = torch.tensor(scores, dtype=torch.float32)
        best = torch.topk(scores, k=2, dim=-1)
        assert torch.equal(best.values, scores.gather(1, best.indices))
        return best.indices.tolist()


@pytest.mark.parametrize(("ties", "second"), [("rounded", 2), ("other", 3), ("neither", 1)])
def test_only_a_tied_token_is_moved(ties, second):
    blank = (block := Block())([BLANK])
    break_ties(block, ties)
    assert block([CLEAR, CLOSE, TIED, BLANK]) == [[0, 2], [0, 2], [0, second], *blank]


def test_in_bfloat16_rounding_flips_enough_by_itself():
    break_ties(block := Block().bfloat16(), "neither")
    assert block([TIED]) == [[0, 2]]


def test_the_compared_row_has_its_closest_call_flipped_and_training_does_not():
    with closest_calls_flipped(block := Block(), "neither"):
        assert block([CLEAR, CLOSE]) == [[0, 2], [0, 3]]
    assert block([CLEAR, CLOSE]) == [[0, 2], [0, 2]]
    with closest_calls_flipped(block, "rounded"):
        assert block([CLEAR, CLOSE]) == [[0, 2], [0, 2]]
