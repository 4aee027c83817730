import dataclasses

import pytest

from stepjudge.parallel import ProcessGroups
from stepjudge.static_check.strategy import Strategy
from tests.parallel.oracle import groups_of, members

ALONE, ALL = [[0], [1], [2], [3]], [[0, 1, 2, 3]]
NEAR, FAR = [[0, 1], [2, 3]], [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"tp": 2, "cp": 2}, {"tp": NEAR, "cp": FAR, "dp_cp": FAR, "embedding": []}),
        ({"dp": 2, "cp": 2}, {"dp": FAR, "cp": NEAR, "dp_cp": ALL, "embedding": []}),
        ({"dp": 2, "pp": 2}, {"dp": FAR, "pp": NEAR, "dp_cp": FAR, "embedding": NEAR}),
        ({"tp": 2, "pp": 2}, {"tp": NEAR, "pp": FAR, "embedding": FAR}),
        ({"dp": 2, "ep": 2}, {"dp": FAR, "ep": NEAR, "dp_cp": ALL, "embedding": []}),
        ({"pp": 4}, {"pp": ALL, "embedding": [[0, 3]]}),
    ],
)
def test_who_is_in_each_group(rank, sizes, expected):
    groups = groups_of(**sizes)
    for name in ("dp", "tp", "pp", "cp", "ep", "dp_cp", "embedding"):
        own = next((ranks for ranks in expected.get(name, ALONE) if rank in ranks), None)
        group = getattr(groups, name)
        assert (group and members(group)) == own, name
    judged = Strategy(**{f"{axis}_size": size for axis, size in sizes.items()})
    assert groups.dp.rank() == judged.replica_of(rank)
    assert groups.mesh["tp"].get_group() is groups.tp


def test_a_shorthand_is_a_strategy_and_the_groups_are_immutable(rank):
    groups = ProcessGroups.from_strategy("FSDP", "cpu")
    assert (groups.dp.size(), groups.tp.size()) == (4, 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        groups.tp = groups.dp


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        ({"dp_size": 2}, "multiply to 2, not to 4 ranks"),
        ({"pp": 4}, "'pp' is not a strategy key"),
        ({"tp_size": 4.0}, "tp_size must be an integer of at least 1, not 4.0"),
        ({"dp_size": -2, "tp_size": -2}, "dp_size must be an integer"),
        ("pipeline", "not 'pipeline'"),
    ],
)
def test_a_bad_strategy_is_named(rank, strategy, message):
    with pytest.raises(ValueError, match=message):
        ProcessGroups.from_strategy(strategy, "cpu")


def test_groups_can_be_put_together_by_hand_without_ep(rank):
    made = ProcessGroups.from_strategy({"dp_size": 2, "pp_size": 2}, "cpu")
    own = ProcessGroups(made.mesh, made.dp, made.tp, made.pp, made.cp, made.dp_cp, made.embedding)
    assert (own.ep.size(), own.dp) == (1, made.dp)
