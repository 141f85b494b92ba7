"""`Ops` on plain NumPy arrays, for acting and for work on fragments."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from rlcore._base.types import Array, Tensor
from rlcore._data.ops import Ops

_FEW = 8
"""NumPy reduces a last axis this short more slowly than a loop over it does."""


def _reduce_last(ufunc: np.ufunc, x: Array) -> Any:
    if not 2 <= x.shape[-1] <= _FEW:
        return ufunc.reduce(x, axis=-1)
    result = ufunc(x[..., 0], x[..., 1])
    for i in range(2, x.shape[-1]):
        result = ufunc(result, x[..., i])
    return result


class NumpyOps(Ops):
    """`Ops` on plain arrays, with no gradients."""

    def exp(self, x: Tensor) -> Tensor:
        return np.exp(x)

    def log(self, x: Tensor) -> Tensor:
        return np.log(x)

    def sqrt(self, x: Tensor) -> Tensor:
        return np.sqrt(x)

    def abs(self, x: Tensor) -> Tensor:
        return np.abs(x)

    def tanh(self, x: Tensor) -> Tensor:
        return np.tanh(x)

    def sigmoid(self, x: Tensor) -> Tensor:
        return 0.5 * np.tanh(0.5 * x) + 0.5

    def softplus(self, x: Tensor) -> Tensor:
        return np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x)))

    def relu(self, x: Tensor) -> Tensor:
        return np.maximum(x, 0.0)

    def where(self, condition: Tensor, a: Tensor | float, b: Tensor | float) -> Tensor:
        chosen = np.where(condition, a, b)
        return chosen.astype(np.float32) if chosen.dtype == np.float64 else chosen

    def minimum(self, a: Tensor, b: Tensor | float) -> Tensor:
        return np.minimum(a, b)

    def maximum(self, a: Tensor, b: Tensor | float) -> Tensor:
        return np.maximum(a, b)

    def sum(self, x: Tensor, axis: int | None = None) -> Tensor:
        return _reduce_last(np.add, x) if axis == -1 else np.add.reduce(x, axis=axis)

    def argmax(self, x: Tensor) -> Tensor:
        return x.argmax(axis=-1)

    def log_softmax(self, x: Tensor) -> Tensor:
        shifted = x - _reduce_last(np.maximum, x)[..., None]
        return shifted - np.log(_reduce_last(np.add, np.exp(shifted)))[..., None]

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        picks = index.ravel().astype(np.intp, copy=False)
        return rows[np.arange(len(rows)), picks].reshape(index.shape)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x.reshape(shape)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.transpose(axes)

    def concat(self, xs: Sequence[Tensor], axis: int = -1) -> Tensor:
        return np.concatenate(xs, axis)

    def stack(self, xs: Sequence[Tensor]) -> Tensor:
        return np.array(xs)

    def unstack(self, x: Tensor) -> Sequence[Tensor]:
        return [x[i] for i in range(len(x))]

    def split(self, x: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
        return [x[..., a:b] for a, b in pairwise(accumulate(sizes, initial=0))]

    def to_float(self, x: Tensor) -> Tensor:
        return x if x.dtype == np.float32 else x.astype(np.float32)

    def constant(self, value: Array, like: Tensor) -> Tensor:
        return value

    def stop_gradient(self, x: Tensor) -> Tensor:
        return x

    def discounted_sum(self, x: Tensor, discount: Tensor) -> Tensor:
        sums = np.array(x)
        for t in range(len(sums) - 2, -1, -1):
            sums[t] += discount[t] * sums[t + 1]
        return sums

    def patches(
        self, x: Array, kernel: Sequence[int], stride: int, padding: Sequence[int]
    ) -> Array:
        """What a convolution reads of `x` [N, H, W, C] at each place: [N, H', W', h, w, C]."""
        x = np.pad(x, [(0, 0), padding[:2], padding[2:], (0, 0)]) if any(padding) else x
        windows = np.lib.stride_tricks.sliding_window_view(x, tuple(kernel), (1, 2))
        return np.moveaxis(windows[:, ::stride, ::stride], 3, -1)

    def conv2d(
        self, x: Tensor, w: Tensor, b: Tensor, stride: int, padding: tuple[int, int, int, int]
    ) -> Tensor:
        read = self.patches(x, w.shape[1:3], stride, padding)
        return np.tensordot(read, np.moveaxis(w, 0, -1), 3) + b

    def dense(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        y = x.dot(w)
        y += b
        return y


numpy_ops = NumpyOps()
"""For calling `gae` and its like outside a loss, as in `postprocess`."""
