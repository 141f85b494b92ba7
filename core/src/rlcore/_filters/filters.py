"""Both filters of one policy."""

from collections.abc import Mapping
from typing import NamedTuple

from rlcore._filters.observations import Moments, ObservationFilter
from rlcore._filters.rewards import RewardFilter, Rewards
from rlcore._settings.base import Settings
from rlcore._spaces.spaces import Spaces
from rlcore._types import Array, Weights
from rlcore.interfaces.units import Units


class Measured(NamedTuple):
    """What one fragment adds to the statistics."""

    observations: Mapping[str, Moments] = {}
    rewards: Rewards | None = None


class Filters:
    """`auto` acts for losses that declare their `units`, and not on a custom model's inputs."""

    def __init__(self, settings: Settings, spaces: Spaces, units: Units | None) -> None:
        kind = settings.observation_filter
        if kind == "auto" and (units is None or settings.model.custom_model is not None):
            kind = "NoFilter"
        self.observations = ObservationFilter(spaces, kind)
        self.rewards: RewardFilter | None = None
        self.value_heads: tuple[str, ...] = ()
        if units and units.value_heads and settings.reward_filter == "auto":
            self.rewards, self.value_heads = RewardFilter(units.size), tuple(units.value_heads)

    def initial(self) -> Weights:
        return self.observations.initial() | (self.rewards.initial() if self.rewards else {})

    def scale(self, weights: Mapping[str, Array]) -> float:
        return self.rewards.scale(weights) if self.rewards else 1.0

    def constants(self, weights: Mapping[str, Array]) -> Weights:
        """What the networks and the losses read in place of the statistics."""
        scale = self.rewards.constants(weights) if self.rewards else {}
        return self.observations.constants(weights) | scale
