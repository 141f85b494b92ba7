"""Many copies of a functional environment: as pure functions, and as a Gymnasium `VectorEnv`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from jax import lax

from rlcore import ConfigError
from rlcore.api import Array, MisfitError, Tensor


@dataclass(frozen=True)
class Functions:
    """One environment, as pure JAX functions. `changed` holds the `parameters` that were set."""

    observation_space: Space[Any]
    action_space: Space[Any]
    reset: Callable[..., tuple[Any, Any]]
    """(key, changed) -> (state, observation)"""
    step: Callable[..., tuple[Any, ...]]
    """(key, state, action, changed) -> (state, observation, reward, terminated, truncated, info)"""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """By name, the first values of what `env_schedule` and `foreach_env` may set."""


class Running(NamedTuple):
    """Every tensor is [B, ...]."""

    state: Any
    observation: Any
    ended: Tensor
    """Whether that is an episode's last observation."""
    steps: Tensor


class Outcome(NamedTuple):
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    info: dict[str, Any]


def where_rows(chosen: Tensor, a: Any, b: Any) -> Any:
    """Of two nests of tensors [B, ...], the rows of `a` that are `chosen` [B], and else `b`'s."""
    return jax.tree.map(lambda x, y: jnp.where(chosen.reshape(-1, *[1] * (y.ndim - 1)), x, y), a, b)


def _firm(x: Any) -> Tensor:
    """A type that came from a Python number would change at the first step, and compile anew."""
    x = jnp.asarray(x)
    return x.astype(x.dtype) if jax.typeof(x).weak_type else x


def _shaped(value: Any, shape: tuple[int, ...], label: str) -> Tensor:
    value = jnp.asarray(value)
    if value.size != math.prod(shape):
        wanted = f"its space has {shape}" if "obs" in label else "it must be one number"
        raise MisfitError(f"{label} has shape {value.shape}, but {wanted}")
    return _firm(value.reshape(shape))


def _fitted(value: Any, space: Any, label: str = "observation") -> Any:
    """Dicts and tuples of tensors, as the space has them, from any containers."""
    if isinstance(space, spaces.Tuple):
        return tuple(_fitted(value[i], x, f"{label}[{i}]") for i, x in enumerate(space.spaces))
    if not isinstance(space, spaces.Dict):
        value = _shaped(value, space.shape, label)
        return value.astype(jnp.float32) if space.dtype.kind == "f" else value
    parts = {}
    for key, part in space.items():
        found = value.get(key) if isinstance(value, Mapping) else getattr(value, key, None)
        if found is None:
            raise MisfitError(f"{label}[{key!r}] is missing")
        parts[key] = _fitted(found, part, f"{label}[{key!r}]")
    return parts


class JaxVectorEnv(VectorEnv[Any, Any, Any]):
    """`num_envs` copies, each of which restarts in the step after its episode's last.

    The `parameters` are its attributes. One that is set becomes an input of the compiled code, so
    it costs one more compilation however often it changes.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self, functions: Functions, num_envs: int, max_episode_steps: float | None = None
    ) -> None:
        limit = max_episode_steps
        if limit is not None and (
            type(limit) not in (int, float) or not 1 <= limit < 2**31 or limit % 1
        ):
            raise ConfigError(f"env_config.max_episode_steps cannot be {limit!r}: give a count.")
        self._functions, self._limit, self.num_envs = functions, limit, num_envs
        self.single_observation_space = functions.observation_space
        self.single_action_space = functions.action_space
        self.observation_space = batch_space(functions.observation_space, num_envs)
        self.action_space = batch_space(functions.action_space, num_envs)
        self._rng, self._step = np.random.default_rng(), jax.jit(self.advance)
        self._start = jax.jit(self._started)
        self._key_shape = jax.eval_shape(jax.random.PRNGKey, 0).shape
        self._running: Any = None
        self._defaults = {k: x for k, x in functions.parameters.items() if not hasattr(self, k)}
        vars(self).update(self._defaults)

    def changed(self) -> dict[str, Array]:
        """The parameters that have been set."""
        held = vars(self)
        return {k: np.asarray(held[k]) for k, x in self._defaults.items() if held[k] is not x}

    def keys(self, *lead: int) -> Array:
        """For each step [*lead] and copy, a key to step with and one to restart with.

        They are drawn in NumPy, where that takes a fraction of XLA's time to compile and to run.
        """
        shape = *lead, 2, self.num_envs, *self._key_shape
        return self._rng.integers(2**32, size=shape, dtype=np.uint32)

    def start(self, seed: int | None) -> Running:
        """Copy i starts from `seed + i`."""
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        keys = self.keys()[0]
        if seed is not None:
            keys[:], keys[:, -1] = 0, (seed + np.arange(self.num_envs)) % 2**32
        running: Running = self._start(keys, self.changed())
        return running

    def _started(self, keys: Tensor, changed: Mapping[str, Tensor]) -> Running:
        def one(key: Tensor) -> Running:
            state, observation = self._functions.reset(key, changed)
            observation = _fitted(observation, self.single_observation_space)
            return Running(jax.tree.map(_firm, state), observation, jnp.bool(False), jnp.int32(0))

        return jax.vmap(one)(keys)

    def advance(
        self, running: Running, actions: Any, keys: Tensor, changed: Mapping[str, Tensor]
    ) -> tuple[Running, Outcome]:
        """One step, as a pure function. That of a copy that restarts has no reward and no end."""

        def one(key: Tensor, before: Running, action: Any) -> tuple[Running, Outcome]:
            state, observation, *rest = self._functions.step(key, before.state, action, changed)
            named = zip(rest, ("the reward", "terminated", "truncated"), strict=False)
            reward, terminated, truncated = (_shaped(x, (), label) for x, label in named)
            terminated, truncated, steps = terminated != 0, truncated != 0, before.steps + 1
            if self._limit:
                truncated |= (steps >= int(self._limit)) & ~terminated
            observation = _fitted(observation, self.single_observation_space)
            after = Running(jax.tree.map(_firm, state), observation, terminated | truncated, steps)
            reward, counts = jnp.where(before.ended, 0, reward).astype(jnp.float32), ~before.ended
            return after, Outcome(reward, terminated & counts, truncated & counts, rest[3])

        stepped, outcome = jax.vmap(one)(keys[0], running, actions)

        @partial(jax.jit, inline=True)  # So that it is traced once.
        def restart(others: Running) -> Any:
            fresh = self._started(keys[1], changed)
            return jax.tree.map(
                lambda x, y: x.astype(y.dtype), where_rows(running.ended, fresh, others), others
            )

        # Most steps restart nothing. A GPU would have to ask the host which branch to take.
        spared = partial(lax.cond, running.ended.any(), restart, lambda others: others)
        return lax.platform_dependent(stepped, cpu=spared, default=restart), outcome

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._running = self.start(seed)
        return jax.tree.map(np.array, self._running.observation), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        stepped = ~np.asarray(self._running.ended)
        self._running, outcome = self._step(self._running, actions, self.keys(), self.changed())
        observation, (*rest, info) = jax.tree.map(np.array, (self._running.observation, outcome))
        return observation, *rest, info | {f"_{key}": stepped for key in info}
