"""An update over several devices, which one `jax.jit` cannot place its parts on."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun

is_tracing = ContextVar("is_tracing", default=False)
"""While it is set, each replica's gradient becomes a compiled call of its own."""


class ByReplica:
    """The update is traced once. Its parts then run in turn, each where its inputs are.

    JAX does not wait for one to end before it starts the next, so the devices overlap.
    """

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._traces: dict[Hashable, tuple[Any, Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        key = structure, *((x.shape, x.dtype) for x in leaves)
        if key not in self._traces:
            token = is_tracing.set(True)
            try:
                program, result = jax.make_jaxpr(self._fn, return_shape=True)(*arguments)
            finally:
                is_tracing.reset(token)
            self._traces[key] = jaxpr_as_fun(program), jax.tree.structure(result)
        run, returned = self._traces[key]
        return jax.tree.unflatten(returned, run(*leaves))
