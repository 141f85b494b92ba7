"""The random numbers that acting needs, drawn in NumPy before a fragment starts."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from rlcore.api import Array, Tensor

Draw = tuple[str, tuple[int, ...], tuple[Any, ...]]
"""A method of NumPy's `Generator`, the shape for one step, and any arguments before that."""


class Noise:
    """A trace's `rng`. It hands out `given` in turn, or only notes what is asked."""

    def __init__(self, given: Sequence[Tensor] | None = None) -> None:
        self._given = given
        self.asked: list[Draw] = []

    def _next(self, method: str, size: Any, *bounds: int) -> Tensor:
        shape = np.empty(() if size is None else size, bool).shape
        self.asked.append((method, shape, bounds))
        if self._given is None:
            return jnp.zeros(shape, jnp.int32 if bounds else jnp.float32)
        return self._given[len(self.asked) - 1]

    def random(self, size: Any = None, dtype: Any = None) -> Tensor:
        return self._next("random", size)

    def standard_normal(self, size: Any = None, dtype: Any = None) -> Tensor:
        return self._next("standard_normal", size)

    def integers(self, low: int, high: int | None = None, size: Any = None) -> Tensor:
        return self._next(
            "integers", size, *((0, int(low)) if high is None else (int(low), int(high)))
        )

    def _scaled(self, method: str, loc: Any, scale: Any, size: Any) -> Tensor:
        shape = jnp.broadcast_shapes(jnp.shape(loc), jnp.shape(scale)) if size is None else size
        return loc + scale * self._next(method, shape)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Tensor:
        return self._scaled("random", low, high - low, size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Tensor:
        return self._scaled("standard_normal", loc, scale, size)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Tensor:
        return self._scaled("gumbel", loc, scale, size)

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Tensor:
        return self._scaled("logistic", loc, scale, size)


def drawn(asked: Sequence[Draw], steps: int, rng: np.random.Generator) -> list[Array]:
    """A column [steps, ...] for each of a step's draws."""
    columns = []
    for method, shape, bounds in asked:
        options = {"dtype": np.float32} if method == "standard_normal" else {}
        column = getattr(rng, method)(*bounds, size=(steps, *shape), **options)
        columns.append(column.astype(np.int32 if bounds else np.float32, copy=False))
    return columns
