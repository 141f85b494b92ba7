"""Sample into replay shards and learn from them, all at once (Horgan et al. 2018)."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from rlcore._actors import runtime
from rlcore._builtin.replay.base_optimizer import ReplayOptimizer
from rlcore._builtin.replay.memory import Footprint, check_fit, least_bytes_per_step, worker_bytes
from rlcore._builtin.replay.settings import ReplayOptions, ReplaySettings
from rlcore._builtin.replay.shard import ShardSettings
from rlcore._builtin.replay.shard_set import ShardRecord, ShardSet, capacities, new_shard
from rlcore._builtin.replay.transitions import Transitions
from rlcore._settings.base import MOST_ACTORS
from rlcore.api import (
    Actor,
    ActorSpec,
    Array,
    Columns,
    Delivery,
    OptimizerContext,
    RolloutWorker,
    Spaces,
    StagedBatch,
    check_memory,
    unpack,
)


class AsyncReplayOptions(ReplayOptions):
    max_weight_sync_delay: PositiveInt = Field(
        400, description="A worker's own steps after which it gets new weights."
    )
    num_replay_buffer_shards: PositiveInt = Field(
        4,
        le=MOST_ACTORS,
        description="Actors that share buffer_size. With no remote worker they are in process.",
    )


class AsyncReplaySettings(ReplaySettings):
    """An algorithm that uses `AsyncReplayOptimizer` derives its settings from these."""

    learner_queue_size: PositiveInt = Field(
        4, description="Batches that are fetched from the shards ahead of the learner."
    )
    max_requests_in_flight_per_worker: PositiveInt = Field(
        2, le=10_000, description="Fragments that a remote worker may be asked for at once."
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


def _transitions(compress: bool, worker: RolloutWorker, fragment: Columns) -> Transitions:
    return Transitions.of(unpack(fragment), compress=compress)


class _Drawn(NamedTuple):
    batch: Columns | StagedBatch
    ids: Array
    shard: ShardRecord


class AsyncReplayOptimizer(ReplayOptimizer):
    """Workers send transitions straight to the shards, and the learner prefetches from those.

    `training_intensity` makes the faster side wait. Target networks follow the steps trained.
    Batches and priorities are as in `SyncReplayOptimizer`. A shard that fails comes back empty.
    """

    @classmethod
    def helpers(cls, settings: AsyncReplaySettings) -> Sequence[ActorSpec]:
        nodes: Sequence[str | None] = settings.replay_shard_nodes or [None]
        count, own = settings.optimizer.num_replay_buffer_shards, ShardSettings.of(settings)
        return [
            ActorSpec(
                "replay shard",
                number,
                partial(new_shard, own, capacity, [settings.seed or 0, number]),
                remote=settings.num_workers > 0,
                num_cpus=settings.num_cpus_per_replay_shard,
                node=nodes[number % len(nodes)],
            )
            for number, capacity in enumerate(capacities(settings.buffer_size, count))
        ]

    @classmethod
    def check(cls, settings: AsyncReplaySettings, spaces: Spaces, helpers: Sequence[Actor]) -> None:
        beside = settings.num_workers * worker_bytes(settings, spaces) * runtime.is_private()
        shards = [actor.call("footprint", allowance=0) for actor in helpers]
        check_fit(settings, shards, least := least_bytes_per_step(settings, spaces), beside)
        waiting = settings.learner_queue_size * settings.train_batch_size * least
        check_memory(waiting, "The learner's queue", "learner_queue_size or train_batch_size")

    def __init__(self, context: OptimizerContext) -> None:
        super().__init__(context)
        self._shards = ShardSet(context.helpers, self.settings.buffer_size)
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
        self._shards.forget_lost()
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
            remote = self._shards.remote
            self.workers.request(index, task=self._task, refresh=refresh, by_reference=remote)

    def _deliver(self) -> None:
        while self._undelivered and self._shards.add(self._undelivered[0]):
            self._account(self._undelivered.popleft().steps)

    def _prefetch(self) -> None:
        fetching = len(self._queue) + self._shards.open_draws
        for _ in range(self.settings.learner_queue_size - fetching if self._learning else 0):
            self._shards.draw(self.policy.rng, lambda *drawn: self._queue.append(_Drawn(*drawn)))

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
        info["replay_size"] = self._shards.size
        info["learner_queue_length"] = len(self._queue)
        if self.settings.optimizer.debug:
            for number, found in enumerate(self._shards.ask("statistics")):
                info[f"replay_shard_{number}"] = found

    @property
    def _received(self) -> int:
        return self._shards.received

    def _footprints(self) -> list[Footprint]:
        footprints = self._shards.ask("footprint")
        self._forget_lost_shards()
        return footprints

    def _save_shards(self) -> list[Columns]:
        return self._shards.save()

    def _restore_shards(self, parts: Sequence[Transitions]) -> None:
        self._shards.restore(parts)
        self._queue.clear()
