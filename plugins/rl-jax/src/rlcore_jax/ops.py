"""`Ops` on JAX arrays."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from rlcore.api import Array, Ops, Tensor
from rlcore_jax import convolution, kernels

_LARGE = 2**12
"""Elements from which a faster kernel is worth compiling."""
_LEAST_SIDE = 32
"""A thinner product is bound by memory, and gains nothing from bfloat16."""


def _same(function: Callable[..., Any]) -> Any:
    """An op that JAX has as it is, but for the names of its parameters."""
    return staticmethod(function)


class JaxOps(Ops):
    product_dtype: Any = jnp.float32

    exp = _same(jnp.exp)
    log = _same(jnp.log)
    sqrt = _same(jnp.sqrt)
    abs = _same(jnp.abs)
    sigmoid = _same(jax.nn.sigmoid)
    softplus = _same(jax.nn.softplus)
    relu = _same(kernels.relu)
    log_softmax = _same(jax.nn.log_softmax)
    where = _same(jnp.where)
    sum = _same(jnp.sum)
    reshape = _same(jnp.reshape)
    transpose = _same(jnp.transpose)
    stack = _same(jnp.stack)
    unstack = _same(jnp.unstack)
    stop_gradient = _same(lax.stop_gradient)

    def tanh(self, x: Tensor) -> Tensor:
        return kernels.tanh(x) if jnp.size(x) >= _LARGE else jnp.tanh(x)

    def argmax(self, x: Tensor) -> Tensor:
        return jnp.argmax(x, -1)

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        return jnp.take_along_axis(x, index.astype(jnp.int32)[..., None], -1)[..., 0]

    def concat(self, xs: Sequence[Tensor], axis: int = -1) -> Tensor:
        return jnp.concatenate(xs, axis)

    def split(self, x: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
        return jnp.split(x, list(accumulate(sizes[:-1])), -1)

    def to_float(self, x: Tensor) -> Tensor:
        return x.astype(jnp.float32)

    def constant(self, value: Array, like: Tensor) -> Tensor:
        return jnp.asarray(value)  # It is bound to no device, so it follows what it meets.

    def dense(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return (kernels.product(x, w) if x.ndim == w.ndim == 2 else x @ w) + b

    def discounted_sum(self, x: Tensor, discount: Tensor) -> Tensor:
        def step(later: Tensor, now: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            total = now[0] + now[1] * later
            return total, total

        rows = lax.stop_gradient((x, discount))
        return lax.scan(step, jnp.zeros(x.shape[1:], x.dtype), rows, reverse=True)[1]

    def conv2d(
        self, x: Tensor, w: Tensor, b: Tensor, stride: int, padding: tuple[int, int, int, int]
    ) -> Tensor:
        return convolution.convolve(x, w, b, stride, tuple(padding), self.dense, self.product_dtype)

    def scan(
        self, step: Callable[..., Any], state: list[Tensor], xs: Sequence[Tensor]
    ) -> tuple[list[Tensor], Tensor]:
        """It compiles once, instead of once a step."""
        return lax.scan(step, state, xs)


class Bfloat16Ops(JaxOps):
    """Thin layers stay in float32. Among them are most heads, whose rounding would matter most."""

    product_dtype = jnp.bfloat16

    def dense(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        if min(w.shape) < _LEAST_SIDE:
            return super().dense(x, w, b)
        return self.to_float(x.astype(jnp.bfloat16) @ w.astype(jnp.bfloat16)) + b
