"""Finished episodes, and users' own code that is told of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class Episode:
    """What a source reports, and `Callbacks.on_episode_end` gets."""

    total_reward: float
    """Unclipped."""
    length: int
    worker_index: int = 0
    env_index: int = 0
    info: dict[str, Any] = field(default_factory=dict)
    """The `info` of its last step."""
    custom_metrics: dict[str, float] = field(default_factory=dict)
    """Numbers put here appear in the results as `<name>_mean`, `_min` and `_max`."""
    policy_rewards: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """Among several policies, by id: the return of each agent that the policy played."""
    reported: bool = True
    """Whether it counts toward the reported return. See `Exploration.reported`."""


class Callbacks:
    """Subclass this and pass it as `callbacks`. A method may omit arguments it does not use."""

    def on_episode_end(self, episode: Episode) -> None:
        """Runs where the environment does. Put numbers into `episode.custom_metrics`."""

    def on_train_result(self, trainer: Any, result: dict[str, Any]) -> None:
        """Runs in the driver, and may add to `result`."""
