"""An environment's spaces, with the conversions that the settings ask for."""

from typing import Any

import numpy as np
from gymnasium import Space

from rlcore._errors import ConfigError
from rlcore._settings.base import Settings
from rlcore._spaces.actions import ActionCodec
from rlcore._spaces.observations import MASK_KEY, ObservationCodec
from rlcore._types import Array


class Spaces:
    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], settings: Settings
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        model = settings.model
        self.actions = ActionCodec(
            action_space, normalize=settings.normalize_actions, free_log_std=model.free_log_std
        )
        self.observations = ObservationCodec(observation_space, settings, self.actions.choice_sizes)
        self._clip = settings.clip_rewards
        self._use_action = model.use_lstm and model.lstm_use_prev_action
        self._use_reward = model.use_lstm and model.lstm_use_prev_reward
        self.previous_size = self._use_action * self.actions.num_features + self._use_reward
        """The width of the `previous` column; 0 when there is none."""
        for leaf in self.observations.leaves:
            if leaf.key == MASK_KEY and leaf.size != self.actions.num_logits:
                raise ConfigError(
                    f"action_mask has {leaf.size} entries, but the action space {action_space} has "
                    f"{self.actions.num_logits} discrete choices. Give it one entry for each."
                )

    def clip_rewards(self, rewards: Array) -> Array:
        """Rewards as the learner sees them."""
        if not self._clip:
            return rewards
        bound = self._clip
        clipped: Array = np.sign(rewards) if bound is True else np.clip(rewards, -bound, bound)
        return clipped

    def previous(self, count: int, actions: Array | None, rewards: Array | None) -> Array:
        """A row [count, previous_size] of the `previous` column, from the step before it.

        It takes stored actions and raw rewards. What is None is zero, as at an episode's start.
        """
        row = np.zeros((count, self.previous_size), np.float32)
        if self._use_action and actions is not None:
            row[:, : self.actions.num_features] = self.actions.features(actions)
        if self._use_reward and rewards is not None:
            row[:, -1] = self.clip_rewards(rewards)
        return row
