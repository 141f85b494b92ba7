"""Finished episodes, and the window of them that results report."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlcore._base.types import Array


@dataclass(slots=True)
class Episode:
    """What `Callbacks.on_episode_end` gets."""

    total_reward: float
    """Unclipped."""
    length: int
    worker_index: int
    env_index: int
    info: dict[str, Any] = field(default_factory=dict)
    """The `info` of its last step."""
    custom_metrics: dict[str, float] = field(default_factory=dict)
    """Numbers put here appear in the results as `<name>_mean`, `_min` and `_max`."""


@dataclass(slots=True)
class Finished:
    """The episodes that one fragment ended."""

    count: int = 0
    rewards: Sequence[float] = ()
    """Of those that count toward the reported return, as are the other two."""
    lengths: Sequence[int] = ()
    custom: Sequence[dict[str, float]] = ()


class Tally:
    """Each lane's running return and length."""

    def __init__(self, width: int) -> None:
        self._open = np.zeros((2, width))

    def add(self, rewards: Array, valid: Array, done: Array) -> tuple[Array, Array, Array, Array]:
        """The row, lane, return and length of each episode that ends in a fragment, by time."""
        totals = np.cumsum([rewards, valid], axis=1) + self._open[:, None]
        lanes, rows = np.nonzero(done.T)
        reached = totals[:, rows, lanes]
        same_lane = lanes[1:] == lanes[:-1]
        episodes = reached.copy()
        episodes[:, 1:] -= reached[:, :-1] * same_lane
        self._open = totals[:, -1].copy()
        is_last = np.append(~same_lane, True)[: len(lanes)]
        self._open[:, lanes[is_last]] -= reached[:, is_last]
        order = np.argsort(rows, kind="stable")
        return rows[order], lanes[order], episodes[0, order], episodes[1, order].astype(np.int64)


def summarise(
    rewards: Sequence[float], lengths: Sequence[int], custom: Iterable[dict[str, float]]
) -> dict[str, Any]:
    by_name: dict[str, list[float]] = {}
    for metrics in custom:
        for name, value in metrics.items():
            by_name.setdefault(name, []).append(value)

    def spread(name: str, values: Sequence[float]) -> dict[str, float]:
        values = values or [math.nan]
        found = {"mean": sum(values) / len(values), "min": min(values), "max": max(values)}
        return {f"{name}_{key}": value for key, value in found.items()}

    return {
        **spread("episode_reward", rewards),
        "episode_len_mean": sum(lengths) / len(lengths) if lengths else math.nan,
        "custom_metrics": {k: x for n, v in by_name.items() for k, x in spread(n, v).items()},
    }


class EpisodeWindow:
    def __init__(self, size: int) -> None:
        self.total = 0
        self._rewards: deque[float] = deque(maxlen=size)
        self._lengths: deque[int] = deque(maxlen=size)
        self._custom: deque[dict[str, float]] = deque(maxlen=size)

    def add(self, finished: Finished) -> None:
        self.total += finished.count
        self._rewards.extend(finished.rewards)
        self._lengths.extend(finished.lengths)
        self._custom.extend(finished.custom)

    def summary(self) -> dict[str, Any]:
        return summarise(self._rewards, self._lengths, self._custom) | {
            "episodes_total": self.total,
            "episodes_in_window": len(self._rewards),
        }

    def reset(self, finished: Finished) -> None:
        """Take the state that `as_finished` gave."""
        self.total = 0
        for window in (self._rewards, self._lengths, self._custom):
            window.clear()
        self.add(finished)

    def as_finished(self) -> Finished:
        return Finished(self.total, list(self._rewards), list(self._lengths), list(self._custom))
