import pytest

from stepjudge.judge.audit.findings import numbered


@pytest.mark.parametrize(
    ("indices", "text"),
    [
        ([10], "step 11"),
        ([0, 1], "steps 1 and 2"),
        ([2, 17, 18, 19], "steps 3 and 18 to 20"),
        (range(0, 40, 2), "steps 1, 3, 5, 7, 9, 11, 13 and more"),
    ],
)
def test_places_are_counted_from_one_and_runs_are_joined(indices, text):
    assert numbered("step", indices) == text
