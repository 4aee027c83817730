"""Torch still has the private names that the probe of a model uses."""

import torch

from stepjudge.benchmark.torch_internals import (
    COPIES,
    GROUPED_PRODUCT,
    SOFTMAXES,
    TorchDispatchMode,
)


def test_a_dispatch_mode_sees_copies_and_softmaxes_by_these_names():
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            seen.append(operator.overloadpacket.__name__)
            return operator(*arguments, **options or {})

    ones = torch.ones(2, 2)
    with Watch():
        ones.double().clone().softmax(-1)
    assert seen == [*COPIES, SOFTMAXES[0]]


def test_the_other_operators_exist():
    assert all(hasattr(torch.ops.aten, name) for name in (GROUPED_PRODUCT, *SOFTMAXES))
