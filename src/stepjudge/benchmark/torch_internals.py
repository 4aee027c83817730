"""Every private name of torch that the probe of a model uses. Any release may move one.

Each has a test in tests/benchmark/test_torch_internals.py.
"""

from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["COPIES", "GROUPED_PRODUCT", "SOFTMAXES", "TorchDispatchMode"]

GROUPED_PRODUCT = "_grouped_mm"
COPIES = ("_to_copy", "clone")
SOFTMAXES = ("_softmax", "_safe_softmax")
