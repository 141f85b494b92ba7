"""gymnax's environments as `Functions`."""

import dataclasses
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import gymnasium
import gymnax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

from rlcore import ConfigError
from rlcore_jax_envs.families import LIMIT, constructed, share_machine
from rlcore_jax_envs.vector import Functions, JaxVectorEnv

_OWN_LIMIT = "max_steps_in_episode"


def ids() -> Collection[str]:
    return list(gymnax.registered_envs)


def constructor(name: str) -> type:
    return type(gymnax.make(name)[0])


def adapt(given: Any, config: Any) -> JaxVectorEnv:
    """`given` is a class, an environment, or one with its parameters as `gymnax.make` gives."""
    share_machine()
    if isinstance(given, type):
        given = constructed(given, config, lambda env: _fields(env.default_params))
    env, params = given if isinstance(given, tuple) else (given, given.default_params)
    if not hasattr(env, "step_env") or type(env).__module__.startswith("gymnax.wrappers"):
        raise ConfigError(
            f"{type(env).__name__} is no gymnax Environment. A wrapper of gymnax's acts on `step`, "
            "which loses an episode's last observation: give the environment under it."
        )
    defaults, chosen = _fields(params), dict(config)
    if _OWN_LIMIT in defaults and config.get(LIMIT) is not None:
        chosen.setdefault(_OWN_LIMIT, config[LIMIT])  # So that it can be longer, too.
    changes = {key: _like(key, x, defaults[key]) for key, x in chosen.items() if key in defaults}
    params = dataclasses.replace(params, **changes) if changes else params
    return JaxVectorEnv(_functions(env, params), config.num_envs, config.get(LIMIT))


def _fields(params: Any) -> dict[str, Any]:
    fields = dataclasses.fields(params) if dataclasses.is_dataclass(params) else ()
    return {field.name: getattr(params, field.name) for field in fields}


def _like(key: str, value: Any, default: Any) -> Any:
    if isinstance(default, Real) and not isinstance(value, Real):
        raise ConfigError(f"env_config.{key} must be a number, not {value!r}.")
    return jnp.asarray(value) if isinstance(value, list) and hasattr(default, "shape") else value


def _functions(env: Any, params: Any) -> Functions:
    def current(changed: Mapping[str, Any]) -> Any:
        return dataclasses.replace(params, **changed) if changed else params

    def reset(key: Any, changed: Mapping[str, Any]) -> tuple[Any, Any]:
        obs, state = env.reset_env(key, current(changed))
        return state, obs

    def step(key: Any, state: Any, action: Any, changed: Mapping[str, Any]) -> tuple[Any, ...]:
        now = current(changed)
        obs, after, reward, done, info = env.step_env(key, state, action, now)
        done = terminated = jnp.asarray(done, bool)
        if _OWN_LIMIT in _fields(now):
            # An end that one more allowed step would have put off is the time limit's. The
            # compiler merges all that the two calls share.
            later = dataclasses.replace(now, **{_OWN_LIMIT: getattr(now, _OWN_LIMIT) + 1})
            terminated &= jnp.asarray(env.step_env(key, state, action, later)[3], bool)
        # Its `discount` is 0 at a time limit too.
        info = {name: x for name, x in info.items() if name != "discount"}
        return after, obs, reward, terminated, done & ~terminated, info

    fields = dataclasses.fields(params) if _fields(params) else ()
    free = [field.name for field in fields if field.metadata.get("pytree_node", True)]
    observations, actions = (_space(x(params)) for x in (env.observation_space, env.action_space))
    return Functions(observations, actions, reset, step, {x: getattr(params, x) for x in free})


def _space(space: Any) -> gymnasium.Space[Any]:
    if isinstance(space, spaces.Discrete):
        return gymnasium.spaces.Discrete(int(space.n))
    if isinstance(space, spaces.Box):
        shape = np.empty(space.shape, bool).shape  # Some give a number for it.
        low, high = (np.broadcast_to(x, shape).astype(space.dtype) for x in (space.low, space.high))
        return gymnasium.spaces.Box(low, high, shape, low.dtype.type)
    if isinstance(space, spaces.Dict):
        return gymnasium.spaces.Dict({key: _space(x) for key, x in space.spaces.items()})
    if isinstance(space, spaces.Tuple):
        return gymnasium.spaces.Tuple(map(_space, space.spaces))
    if not isinstance(space, gymnasium.Space):
        raise ConfigError(f"{space!r} is not one of gymnax's or Gymnasium's spaces.")
    return space
