"""Curricula as an add-on: it sets the levels, and keeps easy ones from ending or winning a run."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rlcore._envs.curriculum import Curriculum, schedule_end
from rlcore._rollout.episodes import AT_LEVEL, WINDOWED
from rlcore.interfaces.addon import AddOn, AddOnContext
from rlcore.interfaces.episodes import Episode


class Levels(AddOn):
    """It is always on, since `foreach_env` changes the level too."""

    per_policy = False

    def __init__(self, context: AddOnContext) -> None:
        super().__init__(context)
        self._levels: Mapping[str, Any] = {}
        """The values of `env_schedule` under which the latest fragment was drawn."""
        if context.source:
            self._curriculum = Curriculum(self.settings.env_schedule, context.source.environments())

    @classmethod
    def is_wanted(cls, settings: Any) -> bool:
        return True

    @classmethod
    def waits(cls, settings: Any, key: str, result: Mapping[str, Any]) -> str | None:
        by_level = [*WINDOWED, "episode_reward_max", "custom_metrics"]
        if not settings.env_schedule or settings.evaluation_task == "current":
            by_level.append("evaluation")
        is_early = key.partition("/")[0] in by_level and (
            result["timesteps_total"] < schedule_end(settings.env_schedule)
            or result.get(AT_LEVEL, math.inf) < settings.metrics_num_episodes_for_smoothing
        )
        return "the environment's level is still changing" if is_early else None

    def before_turn(self) -> None:
        if self.settings.env_schedule:
            self._curriculum.move_to(self.policy.timestep)
            self.notes = self._curriculum.levels, self._curriculum.is_over

    def count(self, notes: Any, episodes: Sequence[Episode]) -> None:
        if notes:
            self._levels, is_over = notes
            if not is_over:
                self.context.workers.change_level()

    def report(self, result: dict[str, Any]) -> None:
        if self._levels:
            result["info"]["env_schedule"] = self._levels

    def score(self, result: Mapping[str, Any], score: float | None) -> float | None:
        """The return on an easy level would outrank all that come after it."""
        ends = [points[-1][0] for points in self.settings.env_schedule.values()]
        return None if self.policy.timestep < max(ends, default=0) else score
