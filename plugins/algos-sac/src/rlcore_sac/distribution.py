"""Actions that tanh keeps within (-1, 1)."""

import math

import numpy as np

from rlcore.api import Distribution, Gaussian, Ops, Tensor

_EDGE = 1 - 1e-6


class Squashed(Distribution):
    """One certain action. Its log-probability is given as 0."""

    def __init__(self, ops: Ops, raw: Tensor) -> None:
        super().__init__(ops)
        self._action = ops.tanh(raw)

    def sample(self, rng: np.random.Generator) -> Tensor:
        return self._action

    def mode(self) -> Tensor:
        return self._action

    def log_prob(self, actions: Tensor) -> Tensor:
        return 0.0 * self.ops.sum(actions, -1)


class SquashedGaussian(Distribution):
    """Haarnoja et al. 2018, appendix C."""

    def __init__(self, ops: Ops, mean: Tensor, log_std: Tensor) -> None:
        super().__init__(ops)
        self._inner = Gaussian(ops, mean, ops.minimum(log_std, 2.0))

    def sample(self, rng: np.random.Generator) -> Tensor:
        return self.ops.tanh(self._inner.sample(rng))

    def mode(self) -> Tensor:
        return self.ops.tanh(self._inner.mean)

    def log_prob(self, actions: Tensor) -> Tensor:
        inside = self.ops.clip(actions, -_EDGE, _EDGE)
        return self._log_prob(0.5 * self.ops.log((1.0 + inside) / (1.0 - inside)))

    def draw(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions and their log-probabilities, as differentiable functions of normal `noise`."""
        raw = self._inner.mean + self._inner.std * noise
        return self.ops.tanh(raw), self._log_prob(raw)

    def _log_prob(self, raw: Tensor) -> Tensor:
        # log(1 - tanh(raw)^2), in a form that stays finite where tanh rounds to 1.
        log_slope = 2.0 * (math.log(2) - raw - self.ops.softplus(-2.0 * raw))
        return self._inner.log_prob(raw) - self.ops.sum(log_slope, -1)
