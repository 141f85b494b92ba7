"""The figures that results give for episodes, and the window of them that a run reports."""

import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from rlcore._rollout.callbacks import SUCCESS
from rlcore.interfaces.episodes import Episode
from rlcore.interfaces.policy import DEFAULT_POLICY_ID

AT_LEVEL = "episodes_at_level"
WINDOWED = (
    "episode_reward_mean episode_len_mean episode_reward_min policy_reward_mean self_play "
    "success_rate"
).split()
"""The results that mean little until the window is full."""


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else math.nan


def _spread(name: str, values: Sequence[float]) -> dict[str, float]:
    least, most = (pick(values, default=math.nan) for pick in (min, max))
    return {f"{name}_mean": _mean(values), f"{name}_min": least, f"{name}_max": most}


def returns_of(episodes: Iterable[Episode], policy_id: str) -> list[float]:
    """An episode that names no policy is every policy's."""
    shares = (x.policy_rewards or {policy_id: [x.total_reward]} for x in episodes)
    return [reward for share in shares for reward in share.get(policy_id, ())]


def summarise(episodes: Collection[Episode], policy_ids: Collection[str]) -> dict[str, Any]:
    by_name: dict[str, list[float]] = {}
    for episode in episodes:
        for name, value in episode.custom_metrics.items():
            # NaN says that this episode has no such figure.
            by_name.setdefault(name, []).extend([] if math.isnan(value) else [value])
    summary = {
        **_spread("episode_reward", [episode.total_reward for episode in episodes]),
        "episode_len_mean": _mean([episode.length for episode in episodes]),
        "custom_metrics": {k: x for n, v in by_name.items() for k, x in _spread(n, v).items()},
    }
    if SUCCESS in by_name:
        summary["success_rate"] = _mean(by_name[SUCCESS])
    ids = dict.fromkeys([*policy_ids, *(key for x in episodes for key in x.policy_rewards)])
    if list(ids) != [DEFAULT_POLICY_ID] or any(x.policy_rewards for x in episodes):
        returns = {key: returns_of(episodes, key) for key in ids}
        summary["policy_reward_mean"] = {key: _mean(x) for key, x in returns.items() if x}
    return summary


class EpisodeWindow:
    def __init__(self, size: int) -> None:
        self.total = 0
        self.at_level: int | None = None
        """In a curriculum, the episodes that were played since the level last changed."""
        self._latest: deque[Episode] = deque(maxlen=size)

    def add(self, episodes: Sequence[Episode]) -> None:
        self.total += len(episodes)
        self._latest.extend(reported := [episode for episode in episodes if episode.reported])
        if self.at_level is not None:
            self.at_level += len(reported)

    def summary(self, policy_ids: Collection[str] = (DEFAULT_POLICY_ID,)) -> dict[str, Any]:
        counts = {"episodes_total": self.total, "episodes_in_window": len(self._latest)}
        if self.at_level is not None:
            counts[AT_LEVEL] = max(self.at_level, 0)
        return summarise(self._latest, policy_ids) | counts

    def get_state(self) -> dict[str, Any]:
        return {
            "count": self.total,
            "at_level": self.at_level,
            "rewards": [x.total_reward for x in self._latest],
            "lengths": [x.length for x in self._latest],
            "custom": [x.custom_metrics for x in self._latest],
            "policy_rewards": [x.policy_rewards for x in self._latest],
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        episodes = [Episode(*pair) for pair in zip(state["rewards"], state["lengths"], strict=True)]
        # In format 1 these lists may be shorter, or missing.
        for name, key in (("custom_metrics", "custom"), ("policy_rewards", "policy_rewards")):
            for episode, value in zip(episodes[::-1], state.get(key, [])[::-1], strict=False):
                setattr(episode, name, value)
        self.at_level = state.get("at_level")
        self.total, self._latest = state["count"], deque(episodes, self._latest.maxlen)
