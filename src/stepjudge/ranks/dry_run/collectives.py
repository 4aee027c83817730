"""Messages of floats arrive at once, and without their contents. The journal still notes them.

Integers really travel, since they hold sizes, counts and pickled objects.
"""

import warnings
from functools import partial
from itertools import chain
from typing import Any

import torch

from stepjudge.protocol.journal import Op
from stepjudge.ranks import torch_internals as internals


def skip_floats(library: torch.library.Library) -> None:
    without = (Op.barrier, Op.monitored_barrier)
    collectives = (names for op, names in internals.COLLECTIVES.items() if op not in without)
    for name in chain(*collectives, ("send", "recv_", "recv_any_source_")):
        operator = getattr(torch.ops.c10d, name).default
        kernel = partial(_call, operator, torch.library.get_kernel(operator, "CPU"))
        with warnings.catch_warnings(action="ignore"):
            library.impl(name, kernel, "CPU", with_keyset=True)


def _call(operator: Any, real: Any, keys: Any, *arguments: Any, **options: Any) -> Any:
    tensors = [each for each in internals.flatten(arguments[:2])[0] if torch.is_tensor(each)]
    if not any(tensor.is_floating_point() for tensor in tensors):
        return real.call_boxed(keys, *arguments, **options)
    work = internals.finished_work(internals.flatten(arguments[0])[0])
    return (arguments[0], work) if internals.count_results(operator) == 2 else work
