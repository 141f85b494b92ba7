"""Sample into replay shards and learn from them, all at once (Horgan et al. 2018)."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from rlcore._remote import runtime
from rlcore._replay.base_optimizer import ReplayOptimizer
from rlcore._replay.memory import Footprint, check_fit, least_bytes_per_step, worker_bytes
from rlcore._replay.settings import ReplayOptions, ReplaySettings
from rlcore._replay.shard import Errors, ReplayShard, ShardSettings
from rlcore._replay.transitions import Transitions
from rlcore._sampling.fragments import unpack
from rlcore._sampling.worker import RolloutWorker
from rlcore._spaces.spaces import Spaces
from rlcore._types import Array, Columns
from rlcore.interfaces.actors import Actor, ActorSpec
from rlcore.interfaces.optimizer import OptimizerContext
from rlcore.interfaces.policy import StagedBatch
from rlcore.interfaces.worker_set import Delivery

_OPEN_ADDS = 8
"""Fragments that may be on their way into one shard."""


class AsyncReplayOptions(ReplayOptions):
    max_weight_sync_delay: PositiveInt = Field(
        400, description="A worker's own steps after which it gets new weights."
    )
    num_replay_buffer_shards: PositiveInt = Field(
        4, description="Actors that share buffer_size. With no remote worker they are in process."
    )


class AsyncReplaySettings(ReplaySettings):
    """An algorithm that uses `AsyncReplayOptimizer` derives its settings from these."""

    learner_queue_size: PositiveInt = Field(
        4, description="Batches that are fetched from the shards ahead of the learner."
    )
    max_requests_in_flight_per_worker: PositiveInt = Field(
        2, description="Fragments that a remote worker may be asked for at once."
    )
    num_cpus_per_replay_shard: NonNegativeFloat = Field(
        1, description="CPUs that a shard reserves on a cluster."
    )
    replay_shard_nodes: list[str] = Field(
        [], description="Addresses or Ray ids of the nodes that host the shards, taken in turn."
    )
    optimizer: AsyncReplayOptions = Field(default_factory=AsyncReplayOptions.model_construct)

    @model_validator(mode="after")
    def _check_shards(self) -> Self:
        if self.buffer_size < self.optimizer.num_replay_buffer_shards:
            raise ValueError(
                f"buffer_size ({self.buffer_size}) is the total over all shards, and must be at "
                "least optimizer.num_replay_buffer_shards"
            )
        if self.replay_shard_nodes and not self.num_workers:
            raise ValueError(
                "With num_workers 0 the shards are in this process. Set "
                "replay_shard_nodes to [], or add workers"
            )
        return self


def _capacity(settings: AsyncReplaySettings, number: int) -> int:
    return len(range(number, settings.buffer_size, settings.optimizer.num_replay_buffer_shards))


def _new_shard(
    settings: ShardSettings, capacity: int, seed: list[int], generation: int
) -> ReplayShard:
    return ReplayShard(settings, capacity, np.random.default_rng([*seed, generation]))


def _transitions(compress: bool, worker: RolloutWorker, fragment: Columns) -> Transitions:
    return Transitions.of(unpack(fragment), compress=compress)


@dataclass
class _Shard:
    """What the driver knows of one generation of a shard."""

    actor: Actor
    capacity: int
    generation: int
    received: int = 0
    open_draws: int = 0
    errors: list[Errors] = field(default_factory=list)
    """They go with the next call that depends on them."""

    @property
    def size(self) -> int:
        return min(self.received, self.capacity)

    def take_errors(self) -> list[Errors]:
        errors, self.errors = self.errors, []
        return errors


class _Drawn(NamedTuple):
    batch: Columns | StagedBatch
    ids: Array
    shard: _Shard


class AsyncReplayOptimizer(ReplayOptimizer):
    """Workers send transitions straight to the shards, and the learner prefetches from those.

    `training_intensity` makes the faster side wait. Target networks follow the steps trained.
    Batches and priorities are as in `SyncReplayOptimizer`. A shard that fails comes back empty.
    """

    @classmethod
    def helpers(cls, settings: AsyncReplaySettings) -> Sequence[ActorSpec]:
        nodes: Sequence[str | None] = settings.replay_shard_nodes or [None]
        build = partial(_new_shard, ShardSettings.of(settings))
        return [
            ActorSpec(
                "replay shard",
                number,
                partial(build, _capacity(settings, number), [settings.seed or 0, number]),
                remote=settings.num_workers > 0,
                num_cpus=settings.num_cpus_per_replay_shard,
                node=nodes[number % len(nodes)],
            )
            for number in range(settings.optimizer.num_replay_buffer_shards)
        ]

    @classmethod
    def check(cls, settings: AsyncReplaySettings, spaces: Spaces, helpers: Sequence[Actor]) -> None:
        beside = settings.num_workers * worker_bytes(settings, spaces) * runtime.is_private()
        shards = [actor.call("footprint") for actor in helpers]
        check_fit(settings, shards, least_bytes_per_step(settings, spaces), beside)

    def __init__(self, context: OptimizerContext) -> None:
        super().__init__(context)
        self._shards = [
            _Shard(actor, _capacity(self.settings, actor.spec.index), actor.generation)
            for actor in context.helpers
        ]
        self._next_shard = 0
        self._undelivered: deque[Delivery] = deque()
        self._queue: deque[_Drawn] = deque()
        self._task = partial(_transitions, self.settings.compress_observations)
        self._fragment_steps = self.settings.rollout_fragment_length * self.workers.envs_per_worker
        self._staleness: dict[int, int] = {}
        """Each worker's steps since it got weights, from the least recently asked to the most."""
        self._published_at = -1

    def step(self) -> bool:
        self._forget_lost_shards()
        self._request()
        self._prefetch()
        deliveries = self.workers.collect(0.0 if self._can_learn else 1.0)
        self._undelivered += deliveries
        self._forget_lost_shards()
        self._deliver()
        if not self._can_learn:
            return bool(deliveries)
        self._learn()
        return True

    @property
    def _can_learn(self) -> bool:
        due = not self.settings.training_intensity or self._owed >= self.settings.train_batch_size
        return due and bool(self._queue)

    def _forget_lost_shards(self) -> None:
        """Batches already drawn still train. Their errors go to the old record, and no further."""
        for number, shard in enumerate(self._shards):
            if shard.generation != shard.actor.generation:
                self._shards[number] = _Shard(shard.actor, shard.capacity, shard.actor.generation)
        if not self._learning:
            self._owed = 0.0
            self._queue.clear()

    def _request(self) -> None:
        settings = self.settings
        depth = settings.max_requests_in_flight_per_worker
        idle = set(self.workers.idle(depth))
        if self._undelivered or not idle:
            return
        room = float(len(idle))
        if settings.training_intensity:
            # Sampling may lead training by just what keeps every worker busy.
            ahead = (self._owed - settings.train_batch_size) / settings.training_intensity
            free = sum(depth - actor.pending for actor in self.workers.remote_workers())
            room = free - ahead / self._fragment_steps
        # In turn, because workers explore differently and none may be starved.
        for index in [*sorted(idle - self._staleness.keys()), *self._staleness]:
            if index not in idle or room <= 0:
                continue
            room -= 1
            stale = self._staleness.pop(index, 0)
            refresh = stale >= settings.optimizer.max_weight_sync_delay
            if refresh and (self._published_at != self.policy.num_updates or not self._learning):
                self._published_at = self.policy.num_updates
                self.workers.sync_weights()
            self._staleness[index] = self._fragment_steps + (0 if refresh else stale)
            remote = self._shards[0].actor.spec.remote
            self.workers.request(index, task=self._task, refresh=refresh, by_reference=remote)

    def _deliver(self) -> None:
        refusals = 0
        while self._undelivered and refusals < len(self._shards):
            shard = self._shards[self._next_shard]
            self._next_shard = (self._next_shard + 1) % len(self._shards)
            if not shard.actor.ready or shard.actor.pending - shard.open_draws >= _OPEN_ADDS:
                refusals += 1
                continue
            delivery, refusals = self._undelivered.popleft(), 0
            shard.actor.send("add", delivery.payload)
            shard.received += delivery.steps
            self._account(delivery.steps)

    def _prefetch(self) -> None:
        fetching = len(self._queue) + sum(shard.open_draws for shard in self._shards)
        for _ in range(self.settings.learner_queue_size - fetching if self._learning else 0):
            # By size, so that the few steps in a new shard are not trained on over and over.
            edges = np.cumsum([shard.size for shard in self._shards])
            shard = self._shards[edges.searchsorted(self.policy.rng.integers(edges[-1]), "right")]
            shard.open_draws += 1
            shard.actor.send("draw", shard.take_errors(), then=partial(self._enqueue, shard))

    def _enqueue(self, shard: _Shard, drawn: tuple[Columns, Array] | None) -> None:
        shard.open_draws -= 1
        if drawn is None:  # All that was sent to it was lost on the way.
            shard.received = 0
        else:
            self._queue.append(_Drawn(*drawn, shard))

    def _learn(self) -> None:
        settings, policy = self.settings, self.policy
        with self.timers.stage("learn"):
            for i in range(min(len(self._queue), 1 + settings.num_multi_gpu_tower_stacks)):
                if not isinstance(batch := self._queue[i].batch, StagedBatch):
                    self._queue[i] = self._queue[i]._replace(batch=policy.stage(batch))
            batch, ids, shard = self._queue.popleft()
        self._prefetch()
        with self.timers.stage("learn"):
            learned = policy.learn_on_batch(batch)
            policy.update_target(policy.num_steps_trained)
        self._owed = max(self._owed - learned.steps, 0.0)
        if settings.prioritized_replay:
            # A copy, as a view would pin the whole batch in Ray's object store.
            shard.errors.append((ids.copy(), self._td_errors(learned)))

    def report(self, result: dict[str, Any]) -> None:
        info = result["info"]
        info["replay_size"] = sum(shard.size for shard in self._shards)
        info["learner_queue_length"] = len(self._queue)
        if self.settings.optimizer.debug:
            for number, found in enumerate(self._ask_shards("statistics")):
                info[f"replay_shard_{number}"] = found

    def _ask_shards(self, method: str) -> list[Any]:
        """Call each shard, once it has the priorities that wait for it."""
        for shard in self._shards:
            if shard.errors and shard.generation == shard.actor.generation:
                shard.actor.send("update", shard.take_errors())
        return [shard.actor.call(method) for shard in self._shards]

    @property
    def _received(self) -> int:
        return sum(shard.received for shard in self._shards)

    def _footprints(self) -> list[Footprint]:
        footprints = self._ask_shards("footprint")
        self._forget_lost_shards()
        return footprints

    def _save_shards(self) -> list[Columns]:
        return self._ask_shards("save")

    def _restore_shards(self, parts: Sequence[Transitions]) -> None:
        count = len(self._shards)
        for number, old in enumerate(self._shards):
            mine = [parts[number]] if len(parts) == count else [p[number::count] for p in parts]
            received = old.actor.call("restore", mine)
            self._shards[number] = _Shard(old.actor, old.capacity, old.actor.generation, received)
        self._queue.clear()
