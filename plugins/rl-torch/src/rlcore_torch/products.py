"""Matrix products: through NumPy where torch's own library is slow, and in bfloat16."""

from typing import Any

import numpy as np
import torch

from rlcore.api import Tensor, cpu_features

_LEAST_SIDE = 32
"""A thinner product is bound by memory, and gains nothing from either."""


def is_wide(x: Tensor, w: Tensor) -> bool:
    return bool(min(w.shape) >= _LEAST_SIDE and x.dtype is w.dtype is torch.float32)


def prefers_numpy() -> bool:
    """MKL gives AMD's processors kernels of half the rate of NumPy's OpenBLAS.

    Beside torch, NumPy has one thread.
    """
    is_slow = "AuthenticAMD" in cpu_features() and torch.backends.mkl.is_available()
    return bool(is_slow and torch.get_num_threads() == 1)


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return "bfloat16" in cpu_features()


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    result = a.new_empty((a.shape[0], b.shape[1]))
    with np.errstate(all="ignore"):
        np.matmul(a.numpy(force=True), b.numpy(force=True), result.numpy())
    return result


# As an operator, it is one kernel to a recording.
_LIBRARY: Any = torch.library.Library("rlcore", "FRAGMENT")
_LIBRARY.define("numpy_matmul(Tensor a, Tensor b) -> Tensor")
_LIBRARY.impl("numpy_matmul", _matmul, "CPU")
numpy_matmul = torch.ops.rlcore.numpy_matmul.default


class NumpyProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, w: Tensor) -> Tensor:
        context.save_for_backward(x, w)
        return numpy_matmul(x, w)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (x, w), (needs_x, needs_w) = context.saved_tensors, context.needs_input_grad
        return (
            numpy_matmul(gradient, w.T) if needs_x else None,
            numpy_matmul(x.T, gradient) if needs_w else None,
        )
