"""A parameter's gradient as a plain tensor."""

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor


def local_gradient(parameter: Tensor) -> Tensor:
    """This rank's part. A missing gradient becomes zeros, since other ranks may have one."""
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad.to_local() if isinstance(parameter.grad, DTensor) else parameter.grad
