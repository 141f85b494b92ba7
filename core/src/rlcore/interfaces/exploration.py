"""Exploration picks actions from a network's outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.types import Array, Tensor
from rlcore._data.distributions import Distribution
from rlcore._data.spaces import Spaces


@dataclass(frozen=True)
class ExplorationContext:
    """Where an exploration runs."""

    spaces: Spaces
    worker_index: int = 0
    """0 in the driver; remote workers count from 1."""
    num_workers: int = 0
    num_envs: int = 1
    """The batch size of every call when sampling. A policy that serves calls gets any size."""


class Exploration:
    """Built as `Exploration(context, **options)`, with the options of `exploration_config`.

    It follows `timestep` and keeps no state of its own, so it resumes with the run. Write `act`, or
    for one that can be compiled, `choose` and perhaps `level`.
    """

    only_samples: ClassVar[bool] = False
    """Says that `act` just draws from the distribution, so that its log-probabilities can wait for
    the fragment's end. A subclass does not inherit it."""

    def __init__(self, context: ExplorationContext) -> None:
        self.context = context

    @classmethod
    def for_trained(cls, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """The options that skip a random start, for a policy that begins with `initial_weights`."""
        return {}

    def act(
        self, distribution: Distribution, timestep: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return a batch of actions, and the log-probability of picking each in this way."""
        return self.choose(distribution, self.level(timestep), rng)

    def level(self, timestep: int) -> Any:
        """All that `choose` takes from the timestep: None, a number, or a tuple of numbers."""
        return None

    def choose(self, distribution: Distribution, level: Any, rng: Any) -> tuple[Tensor, Tensor]:
        """`act` as a pure function on `distribution.ops`, of which `rng` may give tensors."""
        raise NotImplementedError(f"{type(self).__name__} needs `act` or `choose`.")

    def log_prob(self, distribution: Distribution, level: Any, actions: Tensor) -> Tensor:
        """The log-probability of picking any `actions`, as a pure function too."""
        raise ConfigError(f"The exploration {type(self).__name__} has no method `log_prob`.")

    def reported(self) -> Array | bool:
        """Whether episodes count toward the reported return: for all environments, or [B]."""
        return True
