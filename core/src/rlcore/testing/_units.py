"""The check that an algorithm learns a task whatever its units are."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlcore._base.types import Array
from rlcore._config.addons import schema_of
from rlcore._config.layers import resolve_settings
from rlcore._config.names import find_algorithm
from rlcore._data.images import Image
from rlcore._data.space_nests import Nest
from rlcore._envs.factory import resolve_env
from rlcore._settings.model import ModelSettings
from rlcore.testing._checks import check_learning

_SMALLEST, _LARGEST, _SHIFT = 1e-4, 1e6, 1000
_PROBE_STEPS = 1000


class _Change:
    """Other units for every Box of floats in an observation, but for images and masks."""

    def __init__(
        self, env: gymnasium.Env[Any, Any], factors: list[float], model: ModelSettings
    ) -> None:
        self._nest = Nest(env.observation_space, "observation")
        self._maps: dict[int, tuple[Array, Array]] = {}
        seen, leaves = self._nest.from_any(_random_play(env)), []
        for index, (path, leaf) in enumerate(self._nest.leaves):
            is_measure = isinstance(leaf, spaces.Box) and leaf.dtype.kind == "f"
            if is_measure and path != ("action_mask",) and not Image.of(leaf, model):
                factor = np.resize(np.roll(factors, len(self._maps)), leaf.shape)
                spread = seen[index].std(0, dtype=np.float64)
                self._maps[index] = factor, np.resize([_SHIFT, -_SHIFT, 0], leaf.shape) * spread
                leaf = spaces.Box(-np.inf, np.inf, leaf.shape, leaf.dtype.type)
            leaves.append(leaf)
        self.space = self._nest.build_space(leaves)

    def __call__(self, obs: Any) -> Any:
        leaves = [x[0] for x in self._nest.from_any([obs])]
        for index, (factor, shift) in self._maps.items():
            leaves[index] = ((leaves[index] + shift) * factor).astype(leaves[index].dtype)
        return self._nest.build(leaves)


def _random_play(env: gymnasium.Env[Any, Any]) -> list[Any]:
    env.action_space.seed(0)
    seen = [env.reset(seed=0)[0]]
    while len(seen) < _PROBE_STEPS:
        has_mask = isinstance(seen[-1], Mapping) and "action_mask" in seen[-1]
        mask = np.asarray(seen[-1]["action_mask"], np.int8) if has_mask else None
        obs, _, terminated, truncated, _ = env.step(env.action_space.sample(mask))
        seen.append(env.reset()[0] if terminated or truncated else obs)
    return seen


def _in_units(env: gymnasium.Env[Any, Any], factor: float, change: _Change) -> Any:
    env = gymnasium.wrappers.TransformObservation(env, change, change.space)
    return gymnasium.wrappers.TransformReward(env, lambda reward: float(reward) * factor)


def check_units(
    algorithm: Any,
    config: Mapping[str, Any],
    min_reward: float,
    max_timesteps: int,
    *,
    greedy_episodes: int = 0,
    data: Callable[[Callable[[Any], Any]], Mapping[str, Any]] | None = None,
) -> None:
    """`check_learning` holds as well with tiny and with huge rewards and observations.

    Rewards are multiplied by 1e-4 and by 1e6, and the bar with them. Each feature is multiplied by
    one of the same factors, after a shift of up to 1,000 times its spread under random play.

    An algorithm that learns from recordings gives `data`. It is called with the function that
    changes one observation, and returns the settings that hold the changed recordings.
    """
    settings = resolve_settings(schema_of(find_algorithm(algorithm)), config)
    for factor, factors in (
        (_SMALLEST, [_LARGEST, _LARGEST, _SMALLEST]),
        (_LARGEST, [_SMALLEST, _SMALLEST, _LARGEST]),
    ):
        with resolve_env(settings).make() as env:
            change = _Change(env, factors, settings.model)
        wrapper = {_in_units: {"factor": factor, "change": change}}
        changed = {**config, "wrappers": [*settings.wrappers, wrapper]}
        changed |= data(change) if data else {}
        try:
            bar = min_reward * factor
            check_learning(algorithm, changed, bar, max_timesteps, greedy_episodes=greedy_episodes)
        except AssertionError as error:
            raise AssertionError(
                f"With rewards times {factor:g}, and features times {factors[0]:g} and "
                f"{factors[-1]:g}: {error}"
            ) from None
