"""A shard holds a buffer for each policy, and answers the calls that an optimizer makes on them."""

import socket
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from rlcore._builtin.replay.buffer import ReplayBuffer
from rlcore._builtin.replay.ledger import Ledger
from rlcore._builtin.replay.memory import Footprint
from rlcore._builtin.replay.priorities import Priorities
from rlcore._builtin.replay.settings import ReplaySettings
from rlcore._builtin.replay.transitions import Transitions
from rlcore.api import Array, Columns, Timers, available_bytes

TdErrors = tuple[Array, Array]
"""The ids of a batch's transitions, and their TD errors."""


def shard_builder(settings: ReplaySettings, capacity: int) -> Callable[..., "ReplayShard"]:
    """It holds only the few settings that a shard needs, so that no environment is sent along."""
    options = {x: getattr(settings, f"prioritized_replay_{x}") for x in ("alpha", "beta", "eps")}
    priorities = partial(Priorities, **options) if settings.prioritized_replay else None
    size, compress = settings.train_batch_size, settings.compress_observations
    return partial(ReplayShard, capacity, size, compress, priorities)


class ReplayShard:
    def __init__(
        self, capacity: int, size: int, compress: bool, priorities: Any, seed: Any, generation: int
    ) -> None:
        """`seed` is a list of numbers, or the generator to draw from."""
        self._capacity, self._size, self._timers = capacity, size, Timers()
        rng = np.random.default_rng([*seed, generation]) if isinstance(seed, list) else seed

        def build(span: int = 1) -> ReplayBuffer:
            slots = -(-capacity // span)
            tree = priorities and priorities(slots)
            return ReplayBuffer(slots, rng, priorities=tree, compress=compress, span=span)

        self._build = build
        self._buffers: dict[str, ReplayBuffer] = defaultdict(build)
        """By policy id. Each is built on first use, which is after its size has been checked."""
        self._ledgers: dict[str, Ledger] = {}

    def add(self, key: str, transitions: Transitions) -> None:
        with self._timers.stage("add"):
            if not self._buffers.get(key):
                self._buffers[key] = self._build(transitions.span)
                self._ledgers[key] = Ledger(self._buffers[key])
            self._buffers[key].add(transitions)

    def update(self, key: str, errors: Sequence[TdErrors]) -> None:
        with self._timers.stage("update"):
            for ids, values in errors:
                self._buffers[key].update_priorities(ids, values)
                self._ledgers[key].note_changed(ids)

    def draw(self, key: str, errors: Sequence[TdErrors] = ()) -> tuple[Columns, Array] | None:
        """A batch and its ids, or None if it is empty. Priorities ride along to save a message."""
        if errors:
            self.update(key, errors)
        with self._timers.stage("sample"):
            buffer = self._buffers[key]
            return buffer.sample(-(-self._size // buffer.span)) if buffer else None

    def draws(self, key: str, times: int) -> Iterator[tuple[Columns, Array]]:
        """For a caller in this process, who updates no priorities in between."""
        buffer = self._buffers[key]
        batches = buffer.samples(-(-self._size // buffer.span), times)
        for _ in range(times):
            with self._timers.stage("sample"):
                drawn = next(batches)
            yield drawn

    def buffer(self, key: str) -> ReplayBuffer:
        """For a caller in this process."""
        return self._buffers[key]

    def footprint(self, key: str | None = None) -> Footprint:
        buffer = self._buffers.get(key or "")
        held = (
            (len(buffer) * buffer.span, buffer.bytes_per_transition / buffer.span) if buffer else ()
        )
        return Footprint(socket.gethostname(), available_bytes(), self._capacity, *held)

    def statistics(self, key: str) -> dict[str, Any]:
        """Counts since it was built, and seconds since the last call."""
        buffer, seconds = self._buffers[key], self._timers.take()
        return {
            "size": len(buffer) * buffer.span,
            "capacity": buffer.capacity * buffer.span,
            "bytes": round(len(buffer) * buffer.bytes_per_transition),
            "num_added": buffer.num_added,
            "num_sampled": buffer.num_drawn,
            "num_priority_updates": buffer.num_priority_updates,
            "timers": {stage: seconds.get(stage, 0.0) for stage in ("add", "sample", "update")},
        }

    def cut(self, key: str) -> list[tuple[str, int | None, int]]:
        return self._ledgers[key].cut() if self._buffers.get(key) else []

    def piece(self, key: str, name: str) -> Columns:
        """A shard that was replaced since the `cut` has none."""
        return self._ledgers[key].arrays(name) if key in self._ledgers else {}

    def clear(self, key: str) -> None:
        self._buffers.pop(key, None)
        self._ledgers.pop(key, None)

    def restore(self, key: str, transitions: Transitions, name: str | None) -> None:
        """Add saved transitions. With the `name` of their piece, that is not written again."""
        start = self._buffers[key].num_added
        self.add(key, transitions)
        if name:
            self._ledgers[key].stretches[name] = range(start, self._buffers[key].num_added)
