"""An environment's spaces, with the conversions that the settings ask for."""

from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space

from rlcore._base.errors import ConfigError
from rlcore._base.nests import leaves_of
from rlcore._base.types import Array
from rlcore._data.actions import ActionCodec
from rlcore._data.masks import MaskReader
from rlcore._data.observations import MASK_KEY, ObservationCodec
from rlcore._data.parts import as_trained
from rlcore._data.space_nests import NESTS, RAGGED, Nest, choices
from rlcore._settings.base import Settings


class Spaces:
    """A policy's Gymnasium spaces, and how its `observations` and `actions` become columns."""

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        settings: Settings,
        central_size: int = 0,
        max_cycles: int = 0,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.pair, self.central_size = (observation_space, action_space), central_size
        self.max_cycles, model = max_cycles, settings.model
        self.actions = ActionCodec(
            action_space, normalize=settings.normalize_actions, free_log_std=model.free_log_std
        )
        suiting = (x for x in model.codecs if x.suits(observation_space, settings))
        given = observation_space, settings, self.actions.choice_sizes
        self.observations: ObservationCodec = next(suiting, ObservationCodec)(*given)
        self._clip = settings.clip_rewards
        self._use_action = model.has_memory and model.lstm_use_prev_action
        self._use_reward = model.has_memory and model.lstm_use_prev_reward
        self.previous_size = self._use_action * self.actions.num_features + self._use_reward
        """The width of the `previous` column; 0 when there is none."""
        for leaf in self.observations.leaves:
            if leaf.key == MASK_KEY and leaf.size != self.actions.num_logits:
                raise ConfigError(
                    f"action_mask has {leaf.size} entries, but the action space {action_space} has "
                    f"{self.actions.num_logits} discrete choices. Give it one entry for each."
                )

    @cached_property
    def masks(self) -> MaskReader:
        """Reads action masks that are no part of the observation, for `observations.encode`."""
        return MaskReader(self.action_space, self.action_space)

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


def paths(*spaces: Any) -> list[Any]:
    """Their leaves' places, in order."""
    return [[path for path, _ in Nest(space, "value").leaves] for space in spaces]


def _action_ranges(space: Any) -> list[tuple[Any, Any, Any]]:
    """(form, lowest values, highest values) of each leaf."""
    ranges = []
    for path, leaf in Nest(space, "action").leaves:
        low, high = getattr(leaf, "low", 0), getattr(leaf, "high", 1)
        if hasattr(leaf, "start"):
            sizes, low = choices(leaf)
            high = low + sizes - 1
        ranges.append(((path, type(leaf), leaf.shape, leaf.dtype.kind == "f"), low, high))
    return ranges


def _takes_all(outer: Any, inner: Any) -> bool:
    ours, theirs = _action_ranges(inner), _action_ranges(outer)
    return len(ours) == len(theirs) and all(
        a[0] == b[0] and np.all(a[1] >= b[1]) and np.all(a[2] <= b[2])
        for a, b in zip(ours, theirs, strict=True)
    )


def check_spaces(
    spaces: Spaces, observation_space: Any, action_space: Any, who: str, *, playing: bool = False
) -> None:
    """Refuse spaces that a policy made for `spaces` cannot serve. Observation bounds may differ.

    For `playing` it is enough that every action of the policy is one of `action_space`.
    """

    def form(leaf: Any) -> Any:
        if isinstance(leaf, RAGGED):
            inner = [getattr(leaf, f"{x}_space", None) for x in ("feature", "node", "edge")]
            return getattr(leaf, "stack", None), [dict(forms(x)) for x in inner]
        return (leaf.shape, leaf.dtype == np.uint8) if hasattr(leaf, "low") else leaf

    def forms(space: Any) -> list[Any]:
        return [(path, form(leaf)) for path, leaf in leaves_of(space, NESTS)]

    own = spaces.observation_space
    if forms(as_trained(observation_space, own)[0]) != forms(own):
        raise ConfigError(
            f"{who} has the observation space {observation_space}, but the policy was made for "
            f"{spaces.observation_space}."
        )
    # Equal Dicts may still hold their keys in another order.
    is_same = action_space == spaces.action_space and paths(action_space) == paths(
        spaces.action_space
    )
    if not is_same and not (playing and _takes_all(action_space, spaces.action_space)):
        raise ConfigError(
            f"{who} has the action space {action_space}, but the policy was made for "
            f"{spaces.action_space}."
        )
