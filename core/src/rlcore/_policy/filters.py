"""Running statistics that take the units out of observations and rewards.

They are kept among the weights, under `filter/`, so they travel and are saved with them. Workers
measure their fragments and the learner merges the measurements. Fragments and replay stay in the
user's units, and so never go stale.
"""

from collections.abc import Mapping
from typing import NamedTuple

from rlcore._base.types import Array, Weights
from rlcore._data.spaces import Spaces
from rlcore._policy.observation_filter import Moments, ObservationFilter
from rlcore._policy.reward_filter import REWARDS_PREFIX, RewardFilter, Rewards
from rlcore._settings.base import Settings
from rlcore.interfaces.units import Units

OFFSET = f"{REWARDS_PREFIX}offset"
"""The weight that holds a policy's `value_offset`, where it has one."""


class Measured(NamedTuple):
    """What one fragment adds to the statistics."""

    observations: Mapping[str, Moments] = {}
    rewards: Rewards | None = None


class Filters:
    def __init__(self, settings: Settings, spaces: Spaces, units: Units) -> None:
        kind = settings.observation_filter
        if kind == "auto" and settings.model.custom_model is not None:
            kind = "NoFilter"  # It may read meaning from the values, such as an embedding's index.
        self.observations = ObservationFilter(spaces, kind)
        self.keeps_outputs = units.keeps_outputs
        self.rewards: RewardFilter | None = None
        self.value_heads: tuple[str, ...] = ()
        if units.value_heads and settings.reward_filter == "auto":
            self.rewards, self.value_heads = RewardFilter(units), tuple(units.value_heads)

    def initial(self) -> Weights:
        return self.observations.initial() | (self.rewards.initial() if self.rewards else {})

    def scale(self, weights: Mapping[str, Array]) -> float:
        return self.rewards.scale(weights) if self.rewards else 1.0

    def constants(self, weights: Mapping[str, Array]) -> Weights:
        """What the networks and the losses read in place of the statistics."""
        scale = self.rewards.constants(weights) if self.rewards else {}
        return self.observations.constants(weights) | scale
