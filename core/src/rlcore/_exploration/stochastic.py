"""Explorations for policy distributions."""

import numpy as np

from rlcore._errors import ConfigError
from rlcore._maths.distributions import Distribution, Gaussian
from rlcore._numpy.ops import numpy_ops
from rlcore._types import Array
from rlcore.interfaces.exploration import Exploration, ExplorationContext


class StochasticSampling(Exploration):
    """Draw from the policy's own distribution."""

    def act(
        self, distribution: Distribution, timestep: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        actions = distribution.sample(rng)
        return actions, distribution.log_prob(actions)


class GaussianNoise(Exploration):
    """Add noise to the greedy Box action, in units where its bounds are -1 and 1.

    The noise is `stddev` times a scale that goes linearly from `initial_scale` to `final_scale`
    over `scale_timesteps`. For the first `random_timesteps`, actions are uniform within [-1, 1].
    """

    def __init__(
        self,
        context: ExplorationContext,
        stddev: float = 0.1,
        initial_scale: float = 1.0,
        final_scale: float = 1.0,
        scale_timesteps: float = 10_000,
        random_timesteps: float = 0,
    ) -> None:
        super().__init__(context)
        if not context.spaces.actions.is_box:
            raise ConfigError(
                f"GaussianNoise needs Box actions, not {context.spaces.action_space}."
            )
        options = {
            "stddev": stddev,
            "initial_scale": initial_scale,
            "final_scale": final_scale,
            "scale_timesteps": scale_timesteps,
        }
        for name, value in options.items():
            if not isinstance(value, int | float) or not value > 0:
                raise ConfigError(f"exploration_config.{name} must be above 0, not {value!r}.")
        if not isinstance(random_timesteps, int | float) or not random_timesteps >= 0:
            problem = f"must be 0 or more, not {random_timesteps!r}"
            raise ConfigError(f"exploration_config.random_timesteps {problem}.")
        self._random_until = random_timesteps
        self._stddevs, self._until = (stddev * initial_scale, stddev * final_scale), scale_timesteps

    def act(
        self, distribution: Distribution, timestep: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        mean = distribution.mode()
        if timestep < self._random_until:
            logp = np.full(len(mean), -mean.shape[-1] * np.log(2), np.float32)
            return rng.uniform(-1, 1, mean.shape).astype(np.float32), logp
        stddev = np.interp(timestep, (0, self._until), self._stddevs)
        noisy = Gaussian(numpy_ops, mean, np.full_like(mean, np.log(stddev)))
        actions = noisy.sample(rng)
        return actions, noisy.log_prob(actions)
