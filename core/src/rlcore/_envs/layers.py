"""Reach what lies under an environment's wrappers, and within a vector."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from typing import Any

from gymnasium.vector import SyncVectorEnv

from rlcore._base.nests import ABSENT

MASK, MASK_METHOD = "action_mask", "action_masks"


def members(env: Any) -> list[Any]:
    """A vector's own environments where this process has them, and else the object itself."""
    inner = getattr(env, "unwrapped", env)
    found = inner.envs if isinstance(inner, SyncVectorEnv) else [env]
    return [x.env if isinstance(x, _MaskInInfo) else x for x in found]


def layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the environment."""
    inner = getattr(env, "unwrapped", env)
    while env is not inner and env is not None:
        yield env
        held = getattr(env, "__dict__", {})
        env = held.get("env", held.get("aec_env"))
    yield inner


def owner_of(env: Any, name: str) -> Any:
    """The outermost layer that has this attribute, or None."""
    # Statically, since some wrappers pass on what is read and keep what is written.
    owners = (x for x in layers(env) if inspect.getattr_static(x, name, ABSENT) is not ABSENT)
    return next(owners, None)


class Elsewhere:
    """An environment in another process, where its attributes are read, set and called."""

    def __init__(self, run: Callable[[Callable[[Any], Any]], Any]) -> None:
        vars(self).update(_run=run, unwrapped=self)

    def __getattr__(self, name: str) -> Any:
        def read(env: Any) -> Any:
            return getattr(env if (owner := owner_of(env, name)) is None else owner, name)

        if self._run(lambda env: callable(read(env))):
            return lambda *args, **named: self._run(lambda env: read(env)(*args, **named))
        return self._run(read)

    def __setattr__(self, name: str, value: Any) -> None:
        self._run(lambda env: setattr(owner_of(env, name) or env, name, value))


def within(env: Any, fn: Callable[[Any], Any]) -> Any:
    """Call `fn` on the environment, in the process that has it."""
    return env._run(fn) if isinstance(env, Elsewhere) else fn(env)


def mask_method(env: Any) -> Callable[[], Any] | None:
    method = getattr(owner_of(env, MASK_METHOD), MASK_METHOD, None)
    return method if callable(method) else None


def with_mask_in_info(env: Any) -> Any:
    """The environment, with what any `action_masks()` says in each `info`."""
    return _MaskInInfo(env, method) if (method := mask_method(env)) else env


class _MaskInInfo:
    """It asks at once, before a vector can reset an environment whose episode has ended."""

    def __init__(self, env: Any, method: Callable[[], Any]) -> None:
        self.env, self._method = env, method

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "env"), name)

    def reset(self, **options: Any) -> Any:
        return self._told(self.env.reset(**options), 2)

    def step(self, action: Any) -> Any:
        return self._told(self.env.step(action), 5)

    def _told(self, result: Any, length: int) -> Any:
        """A result of the wrong form is left for the batch to refuse."""
        if isinstance(result, tuple | list) and len(result) == length:
            # sb3-contrib never asks after an episode's end, so the method may fail there.
            with suppress(Exception) if any(result[2:4]) else nullcontext():
                if (mask := self._method()) is not None:
                    return *result[:-1], {**(result[-1] or {}), MASK: mask}
        return result
