"""A round of updates as one compiled loop."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rlcore.api import Array, Tensor
from rlcore_jax.kernels import compiler_options

_LENGTH = 16
"""Rounds are padded to a multiple of this and stop early, so that few programs serve them all."""


def _padded(x: Array) -> Array:
    if not (missing := -len(x) % _LENGTH):
        return x
    room = np.empty((len(x) + missing, *x.shape[1:]), x.dtype)
    room[: len(x)] = x
    return room


class Loop:
    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._compiled = jax.jit(self._run, compiler_options=compiler_options())

    def __reduce__(self) -> tuple[Any, ...]:
        return Loop, (self._fn,)

    def __call__(self, state: Mapping[str, Tensor], inputs: Any) -> tuple[Any, Any]:
        count = len(jax.tree.leaves(inputs)[0])
        changed, outputs = self._compiled(state, jax.tree.map(_padded, inputs), count)
        return changed, jax.tree.map(lambda x: np.asarray(x)[:count], outputs)

    def _run(self, state: dict[str, Tensor], inputs: Any, count: Tensor) -> tuple[Any, Any]:
        def row(i: Any) -> Any:
            return jax.tree.map(lambda x: x[i], inputs)

        fn = jax.jit(lambda *given: self._fn(*given), inline=True)  # So it is traced once.
        changed, outputs = jax.eval_shape(fn, state, row(0))
        length = len(jax.tree.leaves(inputs)[0])

        def turn(i: Tensor, carried: tuple[Any, Any]) -> tuple[Any, Any]:
            made, found = fn(state | carried[0], row(i))
            return made, jax.tree.map(lambda rows, x: rows.at[i].set(x), carried[1], found)

        empty = jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), outputs)
        last: tuple[Any, Any] = lax.fori_loop(
            0, count, turn, ({k: state[k] for k in changed}, empty)
        )
        return last
