"""A shard is one buffer, built from the settings, with the calls that an optimizer makes on it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from rlcore._builtin.replay.buffer import ReplayBuffer
from rlcore._builtin.replay.memory import Footprint, footprint
from rlcore._builtin.replay.priorities import Priorities
from rlcore._builtin.replay.settings import ReplaySettings
from rlcore._builtin.replay.transitions import Transitions
from rlcore.api import Array, Columns, Timers

TdErrors = tuple[Array, Array]
"""The ids of a batch's transitions, and their TD errors."""


@dataclass(frozen=True)
class ShardSettings:
    """The few settings that a shard needs, so that no environment or model is sent to it."""

    train_batch_size: int
    compress_observations: bool
    prioritized_replay: bool
    prioritized_replay_alpha: float
    prioritized_replay_beta: float
    prioritized_replay_eps: float

    @classmethod
    def of(cls, settings: ReplaySettings) -> "ShardSettings":
        return cls(*(getattr(settings, field.name) for field in fields(cls)))


class ReplayShard:
    def __init__(self, settings: ShardSettings, capacity: int, rng: np.random.Generator) -> None:
        self._settings, self._capacity, self._rng = settings, capacity, rng
        self._timers = Timers()

    @cached_property
    def _buffer(self) -> ReplayBuffer:
        """Built on first use, which is after its size has been checked."""
        settings, priorities = self._settings, None
        if settings.prioritized_replay:
            priorities = Priorities(
                self._capacity,
                alpha=settings.prioritized_replay_alpha,
                beta=settings.prioritized_replay_beta,
                eps=settings.prioritized_replay_eps,
            )
        compress = settings.compress_observations
        return ReplayBuffer(self._capacity, self._rng, priorities=priorities, compress=compress)

    def add(self, transitions: Transitions) -> None:
        with self._timers.stage("add"):
            self._buffer.add(transitions)

    def update(self, errors: Sequence[TdErrors]) -> None:
        with self._timers.stage("update"):
            for ids, values in errors:
                self._buffer.update_priorities(ids, values)

    def draw(self, errors: Sequence[TdErrors] = ()) -> tuple[Columns, Array] | None:
        """A batch and its ids, or None if it is empty. Priorities ride along to save a message."""
        if errors:
            self.update(errors)
        with self._timers.stage("sample"):
            return self._buffer.sample(self._settings.train_batch_size) if self._buffer else None

    def footprint(self) -> Footprint:
        if "_buffer" not in vars(self):
            return footprint(self._capacity)
        return footprint(self._capacity, len(self._buffer), self._buffer.bytes_per_transition)

    def statistics(self) -> dict[str, Any]:
        """Counts since it was built, and seconds since the last call."""
        buffer, seconds = self._buffer, self._timers.take()
        return {
            "size": len(buffer),
            "capacity": buffer.capacity,
            "bytes": round(len(buffer) * buffer.bytes_per_transition),
            "num_added": buffer.num_added,
            "num_sampled": buffer.num_drawn,
            "num_priority_updates": buffer.num_priority_updates,
            "timers": {stage: seconds.get(stage, 0.0) for stage in ("add", "sample", "update")},
        }

    def save(self) -> Columns:
        return self._buffer.contents().to_arrays() if self._buffer else {}

    def restore(self, parts: Sequence[Transitions]) -> int:
        """Hold these transitions and no others. Return how many fit."""
        vars(self).pop("_buffer", None)
        for transitions in parts:
            self._buffer.add(transitions)
        return len(self._buffer)
