"""Jumanji's environments as `Functions`."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from jumanji import registration, specs

from rlcore_jax_envs.families import LIMIT, constructed, share_machine
from rlcore_jax_envs.vector import Functions, JaxVectorEnv


def ids() -> Collection[str]:
    return list(registration.registered_environments())


def constructor(name: str) -> Callable[..., Any]:
    spec = registration._REGISTRY[name]
    return partial(registration.load(spec.entry_point), **spec.kwargs)


def adapt(given: Any, config: Any) -> JaxVectorEnv:
    """`given` is an environment, or what makes one."""
    share_machine()
    env = constructed(given, config, lambda _: ()) if callable(given) else given
    observations, actions = _space(env.observation_spec), _space(env.action_spec)
    mask = observations.get("action_mask") if isinstance(observations, spaces.Dict) else None
    sizes = tuple(np.ravel(getattr(actions, "nvec", ())).tolist())
    # A mask over whole combinations, such as Sudoku's (row, column, digit), needs one choice.
    is_joint = len(sizes) > 1 and mask is not None and mask.shape == sizes
    if is_joint:
        actions = spaces.Discrete(int(np.prod(sizes)))

    def reset(key: Any, changed: Mapping[str, Any]) -> tuple[Any, Any]:
        state, first = env.reset(key)
        return state, first.observation

    def step(key: Any, state: Any, action: Any, changed: Mapping[str, Any]) -> tuple[Any, ...]:
        action = jnp.stack(jnp.unravel_index(action, sizes)) if is_joint else action
        state, now = env.step(state, action)
        goes_on = jnp.any(now.discount != 0)
        ends = now.last() & ~goes_on, now.last() & goes_on
        return state, now.observation, now.reward, *ends, now.extras or {}

    functions = Functions(observations, actions, reset, step)
    return JaxVectorEnv(functions, config.num_envs, config.get(LIMIT))


def _space(spec: Any, name: str = "") -> Space[Any]:
    if not isinstance(spec, specs.Array):
        parts = {key: x for key, x in vars(spec).items() if isinstance(x, specs.Spec)}
        return spaces.Dict({key: _space(x, key) for key, x in parts.items()})
    if name == "step_count":  # A count is no choice, and reaches the size that its spec gives.
        return spaces.Box(0, np.inf, spec.shape, np.float32)
    if isinstance(spec, specs.DiscreteArray):
        return spaces.Discrete(int(spec.num_values))
    if isinstance(spec, specs.MultiDiscreteArray):
        return spaces.MultiDiscrete(np.asarray(spec.num_values))
    if not isinstance(spec, specs.BoundedArray):
        return spaces.Box(-np.inf, np.inf, spec.shape, np.float32)
    dtype = np.dtype(np.int8 if spec.dtype == bool else spec.dtype)
    low, high = (np.broadcast_to(x, spec.shape).astype(dtype) for x in (spec.minimum, spec.maximum))
    return spaces.Box(low, high, spec.shape, dtype.type)
