"""The driver's view of replay shards that are actors: what each holds, and the calls on them."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rlcore._builtin.replay.settings import ReplaySettings
from rlcore._builtin.replay.shard import TdErrors
from rlcore._builtin.replay.transitions import Transitions
from rlcore.api import Actor, Array, Columns, Delivery, StagedBatch

_OPEN_ADDS = 8
"""Fragments that may be on their way into one shard."""
_SLOWEST_BYTES_PER_S = 2e6
"""A shard that saves or restores more slowly than this has hung."""


def capacities(buffer_size: int, count: int) -> list[int]:
    return [(buffer_size + count - 1 - number) // count for number in range(count)]


@dataclass
class ShardRecord:
    """What the driver knows of one generation of a shard."""

    actor: Actor
    capacity: int
    generation: int
    received: int = 0
    open_draws: int = 0
    errors: list[TdErrors] = field(default_factory=list)
    """They go with the next call that depends on them."""

    @property
    def size(self) -> int:
        return min(self.received, self.capacity)

    def take_errors(self) -> list[TdErrors]:
        errors, self.errors = self.errors, []
        return errors


class Drawn(NamedTuple):
    batch: Columns | StagedBatch
    ids: Array
    shard: ShardRecord
    valid: Array


class ShardSet:
    """One policy's replay."""

    def __init__(self, policy_id: str, actors: Sequence[Actor], settings: ReplaySettings) -> None:
        self.policy_id, self._settings = policy_id, settings
        sizes = capacities(settings.buffer_size, len(actors))
        self.records = [
            ShardRecord(actor, capacity, actor.generation)
            for actor, capacity in zip(actors, sizes, strict=True)
        ]
        self.owed = 0.0
        """Steps of training that `training_intensity` asks for and that are not yet done."""
        self.queue: deque[Drawn] = deque()
        """The batches that `prefetch` has brought."""
        self._next = 0

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.records)

    @property
    def received(self) -> int:
        return sum(shard.received for shard in self.records)

    @property
    def is_learning(self) -> bool:
        return self.received >= max(self._settings.learning_starts, 1)

    def account(self, shard: ShardRecord, steps: int) -> None:
        """Take note of steps that were sent to a shard."""
        shard.received += steps
        past_start = max(self.received - self._settings.learning_starts, 0)
        self.owed += (self._settings.training_intensity or 0) * min(past_start, steps)

    def forget_lost(self) -> None:
        """Give each shard that was replaced a new, empty record.

        Batches already drawn still train. Their errors go to the old record, and no further.
        """
        for number, old in enumerate(self.records):
            if old.generation != old.actor.generation:
                self.records[number] = ShardRecord(old.actor, old.capacity, old.actor.generation)
        if not self.is_learning:
            self.owed = 0.0
            self.queue.clear()

    def add(self, delivery: Delivery) -> bool:
        """Send transitions to the next shard in turn that has room, if any has."""
        for _ in self.records:
            shard = self.records[self._next]
            self._next = (self._next + 1) % len(self.records)
            if shard.actor.ready and shard.actor.pending - shard.open_draws < _OPEN_ADDS:
                shard.actor.send("add", self.policy_id, delivery.payload)
                self.account(shard, delivery.steps)
                return True
        return False

    def prefetch(self, depth: int, rng: np.random.Generator) -> None:
        """Ask for batches, without waiting, until `depth` are in the queue or on their way."""
        fetching = len(self.queue) + sum(shard.open_draws for shard in self.records)
        for _ in range(depth - fetching if self.is_learning else 0):
            self._draw(rng)

    def _draw(self, rng: np.random.Generator) -> None:
        # By size, so that the few steps in a new shard are not trained on over and over.
        edges = np.cumsum([shard.size for shard in self.records])
        shard = self.records[edges.searchsorted(rng.integers(edges[-1]), "right")]

        def arrived(drawn: tuple[Columns, Array] | None) -> None:
            shard.open_draws -= 1
            if drawn is None:  # All that was sent to it was lost on the way.
                shard.received = 0
            else:
                self.queue.append(Drawn(*drawn, shard, drawn[0]["valid"]))

        shard.open_draws += 1
        shard.actor.send("draw", self.policy_id, shard.take_errors(), then=arrived)

    def ask(self, method: str, allowance: float = 0) -> list[Any]:
        """Call each shard, once it has the priorities that wait for it."""
        for shard in self.records:
            if shard.errors and shard.generation == shard.actor.generation:
                shard.actor.send("update", self.policy_id, shard.take_errors())
        return [
            shard.actor.call(method, self.policy_id, allowance=allowance) for shard in self.records
        ]

    def save(self) -> list[Columns]:
        largest = max(each.size * each.bytes_per_step for each in self.ask("footprint"))
        return self.ask("save", largest / _SLOWEST_BYTES_PER_S)

    def restore(self, parts: Sequence[Transitions]) -> None:
        """`parts` may come from another number of shards."""
        count = len(self.records)
        for number, old in enumerate(self.records):
            mine = [parts[number]] if len(parts) == count else [p[number::count] for p in parts]
            allowance = sum(part.rough_bytes for part in mine) / _SLOWEST_BYTES_PER_S
            held = old.actor.call("restore", self.policy_id, mine, allowance=allowance)
            self.records[number] = ShardRecord(old.actor, old.capacity, old.actor.generation, held)
        self.queue.clear()
