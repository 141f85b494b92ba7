"""Ask an environment what steps are worth under some goals. This runs where the environment is."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv

from rlcore import EnvError
from rlcore.api import Array, map_leaves
from rlcore_hindsight.infos import Watched

REWARD, TERMINATED = "compute_reward", "compute_terminated"
_ENOUGH = 16
"""Steps on which a function's answer to a batch must equal its answers to each."""


class Verdict(NamedTuple):
    rewards: Array
    terminated: Array | None
    """None where the environment has no `compute_terminated`."""
    read: set[Any]
    """The keys that were looked up in the infos."""
    takes_batches: dict[str, bool]
    """By name, for the functions of which that is known by now."""


def _function(env: Any, name: str) -> Callable[..., Any] | None:
    """The outermost wrapper's, or else the environment's own."""
    inner: Any = getattr(env, "unwrapped", env)
    if isinstance(inner, AsyncVectorEnv) and not hasattr(env, name):
        is_there = all(inner.call("has_wrapper_attr", name))
        return (lambda *step: inner.call(name, *step)[0]) if is_there else None
    if hasattr(env, "has_wrapper_attr") and env.has_wrapper_attr(name):
        return env.get_wrapper_attr(name)  # type: ignore[no-any-return]
    return getattr(env, name, None) or getattr(inner, name, None)


def can_judge(env: Any) -> bool:
    return callable(_function(env, REWARD))


def _numbers(found: Any, count: int, name: str) -> Array:
    with suppress(TypeError, ValueError):
        if np.isfinite(numbers := np.asarray(found, np.float64).reshape(count)).all():
            return numbers
    raise EnvError(f"{name} must return one finite number for a step, not {found!r:.80}.")


def _answers(
    function: Callable[..., Any], name: str, goals: Any, infos: Array, known: dict[str, bool]
) -> Array:
    """Functions are written for one step, for a batch or for both, and only trying tells which."""

    def together() -> Array:
        return _numbers(function(*map_leaves(np.copy, goals), infos), len(infos), name)

    if known.get(name):
        return together()
    try:
        each = [function(*map_leaves(itemgetter(i), goals), x) for i, x in enumerate(infos)]
    except Exception:
        if name not in known:
            with suppress(Exception):
                found, known[name] = together(), True
                return found
        raise
    found = _numbers(each, len(infos), name)
    if name not in known and len(infos) >= _ENOUGH:
        known[name] = False
        with suppress(Exception):
            known[name] = np.allclose(together(), found, 1e-5, 1e-6 * np.abs(found).max())
    return found


def judge(
    achieved: Any, desired: Any, infos: Sequence[Any], known: Mapping[str, bool], env: Any
) -> Verdict:
    """The goals are batches. `known` is the last verdict's `takes_batches`."""
    known, read = dict(known), set[Any]()
    if isinstance(getattr(env, "unwrapped", env), AsyncVectorEnv):
        known = dict.fromkeys((REWARD, TERMINATED), False)  # One error would end its processes.
    watched = np.fromiter((Watched(x, read) for x in infos), object, len(infos))
    paying, ending, goals = _function(env, REWARD), _function(env, TERMINATED), (achieved, desired)
    assert paying is not None
    rewards, terminated = _answers(paying, REWARD, goals, watched, known), None
    if ending:
        with suppress(NotImplementedError):  # As `GoalEnv` leaves it.
            terminated = _answers(ending, TERMINATED, goals, watched, known) != 0
    return Verdict(rewards, terminated, read, known)
