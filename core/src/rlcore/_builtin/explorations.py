"""The built-in ways to explore. Action values arrive as the logits of a `Categorical`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore.api import (
    Array,
    Categorical,
    Distribution,
    Exploration,
    ExplorationContext,
    Gaussian,
    Tensor,
)

_FINAL_EPSILON = 0.02


class StochasticSampling(Exploration):
    """Draw from the policy's own distribution."""

    only_samples = True

    def choose(self, distribution: Distribution, level: Any, rng: Any) -> tuple[Tensor, Tensor]:
        actions = distribution.sample(rng)
        return actions, distribution.log_prob(actions)

    def log_prob(self, distribution: Distribution, level: Any, actions: Tensor) -> Tensor:
        return distribution.log_prob(actions)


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
        scales = {"initial_scale": initial_scale, "final_scale": final_scale}
        for name, value in {"stddev": stddev, **scales, "scale_timesteps": scale_timesteps}.items():
            _number(name, value, positive=True)
        self._random_until = _number("random_timesteps", random_timesteps)
        self._stddevs, self._until = (stddev * initial_scale, stddev * final_scale), scale_timesteps

    @classmethod
    def for_trained(cls, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"random_timesteps": 0}

    def level(self, timestep: int) -> Any:
        """The logarithm of the deviation, once actions are no longer uniform."""
        stddev = np.interp(timestep, (0, self._until), self._stddevs)
        return None if timestep < self._random_until else np.float32(np.log(stddev))

    def choose(self, distribution: Distribution, level: Any, rng: Any) -> tuple[Tensor, Tensor]:
        mean = distribution.mode()
        if level is None:
            logp = np.full(len(mean), -mean.shape[-1] * np.log(2), np.float32)
            return rng.uniform(-1, 1, mean.shape).astype(np.float32), logp
        noisy = Gaussian(distribution.ops, mean, np.zeros(mean.shape, np.float32) + level)
        actions = noisy.sample(rng)
        return actions, noisy.log_prob(actions)

    def log_prob(self, distribution: Distribution, level: Any, actions: Tensor) -> Tensor:
        if level is None:
            return 0.0 * actions[..., 0] - actions.shape[-1] * math.log(2)
        mean = distribution.mode()
        return Gaussian(distribution.ops, mean, 0.0 * mean + level).log_prob(actions)


def _require_discrete(exploration: Exploration) -> None:
    spaces = exploration.context.spaces
    if not spaces.actions.is_discrete:
        name = type(exploration).__name__
        raise ConfigError(f"{name} needs Discrete actions, not {spaces.action_space}.")


def _number(name: str, value: Any, most: float = math.inf, *, positive: bool = False) -> float:
    if positive and not (isinstance(value, int | float) and value > 0):
        raise ConfigError(f"exploration_config.{name} must be above 0, not {value!r}.")
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most:
        bounds = "of 0 or more" if most == math.inf else f"from 0 to {most}"
        raise ConfigError(f"exploration_config.{name} must be a number {bounds}, not {value!r}.")
    return float(value)


def _epsilon_greedy(values: Distribution, epsilon: Any, rng: Any) -> tuple[Tensor, Tensor]:
    assert isinstance(values, Categorical)
    greedy = values.logits.argmax(axis=-1)
    if len(greedy) == 1 and values.mask is None and type(rng) is np.random.Generator:
        # For one environment, Python's numbers take a third of the time of arrays.
        count, best = values.logits.shape[-1], int(greedy[0])
        level = epsilon.item() if type(epsilon) is np.ndarray else epsilon
        action = int(rng.random() * count) if rng.random() < level else best
        logp = math.log(level / count + (1 - level) * (action == best))
        return np.array([action]), np.array([logp], np.float32)
    scores = rng.random(values.logits.shape)
    choices: int | Array = scores.shape[-1]
    if values.mask is not None:
        allowed = values.mask > 0
        scores, choices = scores + allowed, allowed.sum(axis=-1)
    actions = values.ops.where(rng.random(len(greedy)) < epsilon, scores.argmax(axis=-1), greedy)
    chance = epsilon / choices + (1 - epsilon) * (actions == greedy)
    return actions, values.ops.log(chance).astype(np.float32)


def _epsilon_log_prob(values: Distribution, epsilon: Any, actions: Tensor) -> Tensor:
    assert isinstance(values, Categorical)
    ops, mask = values.ops, values.mask
    allowed = 0.0 * values.logits + (1.0 if mask is None else ops.to_float(mask > 0))
    at_random = ops.gather(allowed, actions) / ops.sum(allowed, -1)
    return ops.log(epsilon * at_random + (1 - epsilon) * ops.to_float(values.mode() == actions))


class EpsilonGreedy(Exploration):
    """Take any allowed action with probability epsilon, and otherwise the best.

    Epsilon stays at `initial_epsilon` for `warmup_timesteps`, and then goes linearly to
    `final_epsilon` over `epsilon_timesteps`.
    """

    def __init__(
        self,
        context: ExplorationContext,
        initial_epsilon: float = 1.0,
        final_epsilon: float = _FINAL_EPSILON,
        epsilon_timesteps: float = 10_000,
        warmup_timesteps: float = 0,
    ) -> None:
        super().__init__(context)
        _require_discrete(self)
        self._initial = _number("initial_epsilon", initial_epsilon, 1)
        self._final = _number("final_epsilon", final_epsilon, 1)
        self._duration = _number("epsilon_timesteps", epsilon_timesteps)
        self._warmup = _number("warmup_timesteps", warmup_timesteps)

    @classmethod
    def for_trained(cls, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"initial_epsilon": options.get("final_epsilon", _FINAL_EPSILON)}

    def level(self, timestep: int) -> float:
        return self.epsilon(timestep)

    def epsilon(self, timestep: int) -> float:
        elapsed = timestep - self._warmup
        if elapsed >= self._duration:
            return self._final
        if elapsed <= 0:
            return self._initial
        return self._initial + (self._final - self._initial) * elapsed / self._duration

    def choose(self, distribution: Distribution, level: Any, rng: Any) -> tuple[Tensor, Tensor]:
        return _epsilon_greedy(distribution, level, rng)

    def log_prob(self, distribution: Distribution, level: Any, actions: Tensor) -> Tensor:
        return _epsilon_log_prob(distribution, level, actions)


class PerWorkerEpsilonGreedy(Exploration):
    """Worker i of N, from 0, keeps the epsilon `base_epsilon ** (1 + alpha * i / (N - 1))`.

    With one worker or none, the environments take the rungs of this ladder (Horgan et al. 2018).
    Only the least-exploring third count toward the reported return.
    """

    def __init__(
        self, context: ExplorationContext, base_epsilon: float = 0.4, alpha: float = 7.0
    ) -> None:
        super().__init__(context)
        _require_discrete(self)
        base, alpha = _number("base_epsilon", base_epsilon, 1), _number("alpha", alpha)
        count, rungs = context.num_envs, np.arange(context.num_envs)
        if context.num_workers > 1:
            count, rungs = context.num_workers, np.full_like(rungs, context.worker_index - 1)
        self.epsilons: Array = base ** (1 + alpha * rungs / max(count - 1, 1))
        """One for each environment."""
        self._reported: Array = rungs >= count - math.ceil(count / 3)

    def choose(self, distribution: Distribution, level: Any, rng: Any) -> tuple[Tensor, Tensor]:
        assert isinstance(distribution, Categorical)
        sampling = len(distribution.logits) == len(self.epsilons)
        return _epsilon_greedy(distribution, self.epsilons if sampling else self.epsilons[0], rng)

    def log_prob(self, distribution: Distribution, level: Any, actions: Tensor) -> Tensor:
        return _epsilon_log_prob(distribution, float(self.epsilons[0]), actions)

    def reported(self) -> Array:
        return self._reported


class SoftQ(Exploration):
    """Draw from the softmax of the action values divided by `temperature`.

    Under `reward_filter` they are the scaled values, so one temperature suits any units.
    """

    def __init__(self, context: ExplorationContext, temperature: float = 1.0) -> None:
        super().__init__(context)
        _require_discrete(self)
        self._temperature = _number("temperature", temperature, positive=True)

    def choose(self, distribution: Distribution, level: Any, rng: Any) -> tuple[Tensor, Tensor]:
        soft = self._soft(distribution)
        actions = soft.sample(rng)
        return actions, soft.log_prob(actions)

    def log_prob(self, distribution: Distribution, level: Any, actions: Tensor) -> Tensor:
        return self._soft(distribution).log_prob(actions)

    def _soft(self, values: Distribution) -> Categorical:
        assert isinstance(values, Categorical)
        # With the best at 0, no temperature can push an allowed action below a masked one.
        gaps = values.logits - values.ops.gather(values.logits, values.mode())[..., None]
        return Categorical(values.ops, gaps / self._temperature, values.mask)
