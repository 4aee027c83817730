import numpy as np
import pytest

from stepjudge.judge.audit import flips
from stepjudge.protocol.messages import Layout, Weight
from stepjudge.protocol.tally import Tally

NAMES = [f"h.{layer}.{part}.weight" for layer in (0, 1) for part in ("attn.q", "attn.o", "mlp.up")]
LAYOUT = Layout(
    weights=tuple(Weight(names=(name,), shape=(8, 8)) for name in (*NAMES, "head.weight")),
    vocab_size=8,
)


def test_a_flip_counts_in_its_branch_for_five_steps_and_in_its_role_and_the_model_once():
    witnesses, flipped = np.full((8, 7), 10, np.float32), np.zeros((1, 8, 7), np.float32)
    flipped[0, 1, NAMES.index("h.1.attn.o.weight")] = 10
    tally = Tally(None, None, witnesses, flipped, None, None)

    shares, _ = flips.shares_of(tally, 0, LAYOUT)

    branches, lately, roles, model = np.split(shares, [5, 10, 14], axis=1)
    assert flips.layers_of(LAYOUT) == 2 * ["h.0", "h.0", "h.1", "h.1", "head"]
    assert branches[1].tolist() == [0, 0, 1 / 2, 0, 0]
    assert lately[:, 2] == pytest.approx([0, 1 / 4, 1 / 6, 1 / 8, 1 / 10, 1 / 10, 0, 0])
    assert roles[1].tolist() == [0, 1 / 2, 0, 0]
    assert model[:, 0] == pytest.approx([0, 1 / 7, 0, 0, 0, 0, 0, 0])
    assert np.count_nonzero(shares) == 8
