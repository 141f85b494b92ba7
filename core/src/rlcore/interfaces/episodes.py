"""Episodes, and users' own code that is told of them and of the run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class Episode:
    """What a source reports, and callbacks get."""

    total_reward: float
    """Unclipped."""
    length: int
    worker_index: int = 0
    env_index: int = 0
    info: dict[str, Any] = field(default_factory=dict)
    """The `info` of its latest step. In a game, by agent."""
    custom_metrics: dict[str, float] = field(default_factory=dict)
    """Numbers put here appear in the results as `<name>_mean`, `_min` and `_max`."""
    policy_rewards: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """Among several policies, by id: the return of each agent that the policy played."""
    reported: bool = True
    """Whether it counts toward the reported return. See `Exploration.reported`."""
    user_data: dict[str, Any] = field(default_factory=dict)
    """For callbacks to keep anything in while it lasts."""


class Callbacks:
    """Subclass this and pass it as `callbacks`. A method may omit arguments it does not use.

    The hooks for episodes run where the environment does, in evaluation too, on an instance of that
    worker's own. The others run in the driver.
    """

    def on_episode_start(self, episode: Episode) -> None:
        """The environment has been reset."""

    def on_episode_step(self, episode: Episode, info: dict[str, Any]) -> None:
        """The episode's return and length include this step."""

    def on_episode_end(self, episode: Episode) -> None:
        """Put numbers into `episode.custom_metrics`."""

    def on_train_result(self, trainer: Any, result: dict[str, Any]) -> None:
        """An iteration has ended. What is added to `result` is logged."""

    def on_evaluate_end(self, trainer: Any, result: dict[str, Any]) -> None:
        """`result` is the evaluation's, and may be added to."""

    def on_checkpoint(self, trainer: Any, path: str) -> None:
        """A checkpoint has been written to the folder `path`."""

    def on_run_end(self, trainer: Any, result: dict[str, Any] | None) -> None:
        """The trainer is about to stop, for whatever reason. `result` is its last, if any."""

    def get_state(self) -> Any:
        """What checkpoints keep of the driver's instance: plain data and arrays."""

    def set_state(self, state: Any) -> None:
        """Take what `get_state` gave, when a run is resumed or restored."""


class Spectator(ABC):
    """A source shows it each episode as it is played. `index` is the environment's."""

    @abstractmethod
    def start(self, index: int) -> None: ...

    @abstractmethod
    def step(self, index: int, reward: float, info: dict[str, Any]) -> None: ...

    @abstractmethod
    def end(self, episode: Episode) -> None:
        """Take the episode that the source will report, and add the callbacks' metrics to it."""

    @abstractmethod
    def current(self, index: int) -> Episode | None:
        """The one that has started and not ended."""
