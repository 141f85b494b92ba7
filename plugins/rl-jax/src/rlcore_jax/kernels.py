"""What XLA runs faster on a CPU when it is spelt another way, and its options for that."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from rlcore.api import Tensor

_BAND, _FOR_BANDS = 32, 2**15
"""Rows that stay in the cache while their columns are read, and the least size worth that."""


def _transposed(x: Tensor) -> Tensor:
    """A band of rows at a time takes a third as long. Only a loop keeps XLA from joining them."""
    if x.size < _FOR_BANDS or len(x) % _BAND:
        return lax.optimization_barrier(x.T)

    def band(i: Tensor, made: Tensor) -> Tensor:
        rows = lax.dynamic_slice_in_dim(x, i * _BAND, _BAND)
        return lax.dynamic_update_slice_in_dim(made, rows.T, i * _BAND, 1)

    return lax.fori_loop(0, len(x) // _BAND, band, jnp.zeros(x.shape[::-1], x.dtype))


def _with_copies(x: Tensor, gradient: Tensor) -> Tensor:
    """`x.T @ gradient`, with the thinner of the two copied into its transpose.

    XLA's fast kernel does not take a transposed left side, and its other one has as little as a
    tenth of the rate. The barriers keep the transposes from being folded back into the product.
    """
    if gradient.shape[1] < x.shape[1]:
        return lax.optimization_barrier(_with_copies(gradient, x)).T
    return _transposed(x) @ gradient


@jax.custom_vjp
def product(x: Tensor, w: Tensor) -> Tensor:
    return x @ w


def _product_backward(given: tuple[Tensor, Tensor], gradient: Tensor) -> tuple[Tensor, Tensor]:
    x, w = given
    for_w = lax.platform_dependent(x, gradient, cpu=_with_copies, default=lambda a, b: a.T @ b)
    return gradient @ w.T, for_w


product.defvjp(lambda x, w: (x @ w, (x, w)), _product_backward)


@jax.custom_jvp
def relu(x: Tensor) -> Tensor:
    return jnp.maximum(x, 0)


# A product with the sign takes a third of the time of JAX's own choice between two values.
relu.defjvps(lambda tangent, y, x: tangent * jnp.sign(y))


@jax.custom_jvp
def tanh(x: Tensor) -> Tensor:
    """A ratio of polynomials, fitted up to 8. They are shorter than XLA's, and twice as fast."""
    x = jnp.where(x > 8, 8, x)  # Faster than `clip`, and a NaN passes through it too.
    x = jnp.where(x < -8, -8, x)
    s = x * x
    above = (((1.52924469e-8 * s + 2.19391144e-5) * s + 3.57431273e-3) * s + 0.134467948) * s
    below = (((8.54768872e-7 * s + 3.41571763e-4) * s + 2.61748016e-2) * s + 0.467801241) * s
    return (x * above + x) / (below + 1)


tanh.defjvps(lambda tangent, y, x: tangent * (1 - y * y))


@cache
def compiler_options() -> dict[str, Any]:
    """If this XLA has them: an order of kernels that stays in the cache, and the widest vectors."""
    options: dict[str, Any] = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    options["xla_cpu_prefer_vector_width"] = 512
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return options
