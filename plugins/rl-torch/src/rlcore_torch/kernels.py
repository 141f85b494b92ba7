"""Kernels that are faster than torch's own, or that it lacks.

Those that read their inputs in Python are registered as operators. Each is then one kernel to a
recording, which could not follow it there.
"""

import logging
from functools import cache
from typing import Any

import torch

from rlcore.api import Tensor, numpy_ops


class SigmoidTanh(torch.autograd.Function):
    """tanh as 2 sigmoid(2x) - 1, which takes the CPU less than half as long."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        y = torch.add(x, x).sigmoid_()
        torch.add(x.new_full((), -1), y, alpha=2, out=y)
        context.save_for_backward(y)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


def _discounted_sum(x: Tensor, discount: Tensor) -> Tensor:
    # T tiny steps cost less in NumPy than as T kernels.
    return torch.from_numpy(numpy_ops.discounted_sum(x.numpy(), discount.numpy()))


def doubling_sum(x: Tensor, discount: Tensor) -> Tensor:
    """`discounted_sum` on its own device. Each round doubles the steps that a row has summed."""
    span = 1
    while span < len(x):
        x = torch.cat([torch.addcmul(x[:-span], discount[:-span], x[span:]), x[-span:]])
        discount = torch.cat([discount[:-span] * discount[span:], discount[-span:]])
        span *= 2
    return x


_LONG_AGO = torch.tensor(1e9, device="cpu")
"""A count of updates at which the fused Adam adds no bias correction of its own."""


def _adam(
    weights: Tensor, gradient: Tensor, m: Tensor, v: Tensor, rate: Tensor, epsilon: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    torch._fused_adam_(
        *([weights], [gradient], [m], [v], [], [_LONG_AGO]),
        lr=rate.item(),
        eps=epsilon.item(),
        beta1=0.9,
        beta2=0.999,
        weight_decay=0.0,
        amsgrad=False,
        maximize=False,
    )
    return weights, m, v


@cache
def has_fused_adam() -> bool:
    """The kernel is private to torch, so it is tried out first."""
    try:
        _adam(*torch.ones(4, 2, device="cpu").unbind(), *torch.ones(2, device="cpu").unbind())
    except (AttributeError, TypeError, RuntimeError) as error:
        logging.getLogger("rlcore").warning(
            "torch %s has no fused Adam, so a slower one is used: %s",
            *(torch.__version__, str(error).partition("\n")[0]),
        )
        return False
    return True


_LIBRARY: Any = torch.library.Library("rlcore", "FRAGMENT")
_LIBRARY.define("discounted_sum(Tensor x, Tensor discount) -> Tensor")
_LIBRARY.impl("discounted_sum", _discounted_sum, "CPU")
_LIBRARY.define(
    "adam_(Tensor(a!) weights, Tensor gradient, Tensor(b!) m, Tensor(c!) v, Tensor rate, "
    "Tensor epsilon) -> (Tensor(a!), Tensor(b!), Tensor(c!))"
)
_LIBRARY.impl("adam_", _adam, "CPU")

discounted_sum = torch.ops.rlcore.discounted_sum.default
adam_in_place = torch.ops.rlcore.adam_.default
