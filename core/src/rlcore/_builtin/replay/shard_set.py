"""The driver's view of replay shards that are actors: what each holds, and the calls on them."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rlcore._builtin.replay.settings import ReplaySettings
from rlcore._builtin.replay.shard import TdErrors
from rlcore._builtin.replay.transitions import Transitions
from rlcore.api import Actor, Array, Columns, Delivery, Piece, StagedBatch

_OPEN_ADDS = 8
"""Fragments that may be on their way into one shard."""
_PIECE_S = 10
"""Seconds that a shard may take over a piece, beyond `sample_timeout_s`."""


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

    def ask(self, method: str) -> list[Any]:
        """Call each shard, once it has the priorities that wait for it."""
        for shard in self.records:
            if shard.errors and shard.generation == shard.actor.generation:
                shard.actor.send("update", self.policy_id, shard.take_errors())
        return [shard.actor.call(method, self.policy_id, allowance=0) for shard in self.records]

    def pieces(self, about: dict[str, Any]) -> list[Piece]:
        found = []
        for number, cut in enumerate(self.ask("cut")):
            call = partial(self.records[number].actor.call, "piece", allowance=_PIECE_S)
            for name, end, size in cut:
                place = about | {"shard": number, "end": end}
                found.append(Piece(name, place, size, partial(call, self.policy_id, name)))
        return found

    def clear(self) -> None:
        self.ask("clear")
        self.records[:] = [
            ShardRecord(x.actor, x.capacity, x.actor.generation) for x in self.records
        ]
        self.queue.clear()
        self._next = 0

    def restore(self, part: Transitions, number: int | None, name: str | None = None) -> None:
        """Put saved transitions back into the shard `number`, or else deal them out evenly."""
        shares = [] if number is None else [(self.records[number], part)]
        if number is None:
            # In stretches, as neighbouring steps share their images.
            turns = np.sort(np.arange(self._next, self._next + len(part)) % len(self.records))
            shares = [(x, part[np.flatnonzero(turns == i)]) for i, x in enumerate(self.records)]
            self._next, name = (self._next + len(part)) % len(self.records), None
        for shard, share in shares:
            shard.actor.call("restore", self.policy_id, share, name, allowance=_PIECE_S)
            shard.received += share.steps
