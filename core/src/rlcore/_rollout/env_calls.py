"""What `foreach_env` has set, kept for the environments that are made later."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rlcore._base.nests import leaves_of
from rlcore._envs.layers import layers, owner_of, within

_PLAIN = (int, float, str, np.number, np.bool_)


def _values(env: Any) -> set[tuple[str, Any]]:
    held = (pair for layer in layers(env) for pair in getattr(layer, "__dict__", {}).items())
    return {(name, x) for name, x in held if isinstance(x, _PLAIN)}


def _noted(fn: Callable[[Any], Any], unwrapped: bool, env: Any) -> tuple[Any, Any]:
    before = _values(env)
    return fn(getattr(env, "unwrapped", env) if unwrapped else env), _values(env) - before


def on_each(fn: Callable[[Any], Any], unwrapped: bool, worker: Any) -> list[tuple[Any, Any]]:
    """For each of a worker's environments, the result and the plain attributes that were set."""
    envs = worker.source.environments() if worker.source else ()
    return [within(env, partial(_noted, fn, unwrapped)) for env in envs]


def _again(fn: Any, unwrapped: bool, values: Mapping[str, Any], env: Any) -> None:
    fn(getattr(env, "unwrapped", env) if unwrapped else env)
    # The variables that it reads may have moved on since.
    for name, value in values.items():
        setattr(env if (owner := owner_of(env, name)) is None else owner, name, value)


def _replay(numbers: Sequence[int], *rest: Any) -> int:
    *calls, envs, after = rest  # Spread out, so that shipping finds the user's functions.
    for number, call in zip(numbers, calls, strict=True):
        try:
            for env in envs if number > after else ():
                within(env, call)
        except Exception as error:
            logging.getLogger("rlcore").warning(
                "A function that foreach_env was given failed on a new environment: %r. If it sets "
                "no level, pass remember=False.",
                error,
            )
    return max(numbers)


class EnvCalls:
    """In the driver. A call that only repeats an earlier one takes its place."""

    def __init__(self) -> None:
        self._calls: dict[Any, tuple[int, Any]] = {}
        self._levels: dict[str, Any] = {}
        self._count = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return EnvCalls, ()  # Workers are sent a `replay` instead.

    def add(self, fn: Any, unwrapped: bool, found: Sequence[Any], remember: bool | None) -> bool:
        """Take what `on_each` found. Return whether all environments went to another level."""
        results, changes = [x for x, _ in found], [x for _, x in found]
        if remember is None:
            remember = any(changes) or all(x is None for _, x in leaves_of(results))
        if not remember or not found:
            return False
        values = dict(set.intersection(*changes))
        has_moved = not values.items() <= self._levels.items()
        self._levels, self._count = self._levels | values, self._count + 1
        key: Any = repr(fn)
        if inspect.isfunction(fn):
            key = fn.__code__, repr((fn.__defaults__, inspect.getclosurevars(fn)[:2]))
        key = self._count if has_moved else key
        self._calls.pop(key, None)
        self._calls[key] = self._count, partial(_again, fn, unwrapped, values)
        return has_moved

    def replay(self) -> Callable[..., int] | None:
        """It takes environments and the number of their latest call, and returns the new one."""
        if not self._calls:
            return None
        numbers, calls = zip(*self._calls.values(), strict=True)
        return partial(_replay, numbers, *calls)
