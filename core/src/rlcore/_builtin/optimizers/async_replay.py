"""Sample into replay shards and learn from them, all at once (Horgan et al. 2018)."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from rlcore._builtin.optimizers.replaying import ReplayOptimizer
from rlcore._builtin.replay.memory import check_fit, least_bytes_per_step, worker_bytes
from rlcore._builtin.replay.settings import ReplayOptions, ReplaySettings
from rlcore._builtin.replay.shard import shard_builder
from rlcore._builtin.replay.shard_set import capacities
from rlcore._builtin.replay.transitions import Transitions
from rlcore._builtin.replay.windows import for_replay
from rlcore.api import (
    Actor,
    ActorSpec,
    Columns,
    Delivery,
    OptimizerContext,
    RolloutWorker,
    Spaces,
    StagedBatch,
    check_memory,
    is_private_ray,
    unpack,
)


class AsyncReplayOptions(ReplayOptions):
    max_weight_sync_delay: PositiveInt = Field(
        400, description="A worker's own steps after which it gets new weights."
    )
    num_replay_buffer_shards: PositiveInt = Field(
        4,
        le=100_000,
        description="Actors that share buffer_size. With no remote worker they are in process.",
    )


class AsyncReplaySettings(ReplaySettings):
    """An algorithm that uses `AsyncReplayOptimizer` derives its settings from these."""

    run_wide = True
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


def _transitions(worker: RolloutWorker, fragment: Columns) -> Transitions:
    return for_replay(unpack(fragment), worker.get_policy().settings)


class AsyncReplayOptimizer(ReplayOptimizer):
    """Workers send transitions straight to the shards, and the learner prefetches from those.

    `training_intensity` makes the faster side wait. Target networks follow the steps trained.
    Batches and priorities are as in `SyncReplayOptimizer`. A shard that fails comes back empty.
    """

    @classmethod
    def helpers(cls, settings: AsyncReplaySettings) -> Sequence[ActorSpec]:
        nodes: Sequence[str | None] = settings.replay_shard_nodes or [None]
        count = settings.optimizer.num_replay_buffer_shards
        return [
            ActorSpec(
                "replay shard",
                number,
                partial(shard_builder(settings, capacity), [settings.seed or 0, number]),
                remote=settings.num_workers > 0,
                num_cpus=settings.num_cpus_per_replay_shard,
                node=nodes[number % len(nodes)],
            )
            for number, capacity in enumerate(capacities(settings.buffer_size, count))
        ]

    @classmethod
    def check(cls, settings: AsyncReplaySettings, spaces: Spaces, helpers: Sequence[Actor]) -> None:
        beside = settings.num_workers * worker_bytes(settings, spaces) * is_private_ray()
        shards = [actor.call("footprint", allowance=0) for actor in helpers]
        check_fit(settings, shards, least := least_bytes_per_step(settings, spaces), beside)
        waiting = settings.learner_queue_size * settings.train_batch_size * least
        check_memory(waiting, "The learner's queue", "learner_queue_size or train_batch_size")

    def __init__(self, context: OptimizerContext) -> None:
        super().__init__(context)
        self._remote = context.helpers[0].spec.remote
        self._undelivered: deque[tuple[str, Delivery]] = deque()
        self._fragment_steps = self.settings.rollout_fragment_length * self.workers.envs_per_worker
        self._staleness: dict[int, int] = {}
        """Each worker's steps since it got weights, from the least recently asked to the most."""
        self._published_at = -1

    def step(self) -> bool:
        self._forget_lost_shards()
        self._request()
        for key in self.policies:
            self._prefetch(key)
        deliveries = self.workers.collect_by_policy(0.0 if self._due() else 1.0)
        self._undelivered += deliveries
        self._forget_lost_shards()
        while (waiting := self._undelivered) and self._replays[waiting[0][0]].add(waiting[0][1]):
            waiting.popleft()
        self._measure_once()
        for key in (due := self._due()):
            self._learn(key)
        return bool(due or deliveries)

    def _due(self) -> list[str]:
        """The policies that have a batch, and are to learn from it now."""
        least = self.settings.train_batch_size if self.settings.training_intensity else 0
        return [key for key, x in self._replays.items() if x.queue and x.owed >= least]

    def _forget_lost_shards(self) -> None:
        for replay in self._replays.values():
            replay.forget_lost()

    def _request(self) -> None:
        settings, replays = self.settings, self._replays.values()
        depth = settings.max_requests_in_flight_per_worker
        idle = set(self.workers.idle(depth))
        if self._undelivered or not idle:
            return
        room = float(len(idle))
        if settings.training_intensity:
            # Sampling may lead training by just what keeps every worker busy.
            owed = max(replay.owed for replay in replays)
            ahead = (owed - settings.train_batch_size) / settings.training_intensity
            free = sum(depth - actor.pending for actor in self.workers.remote_workers())
            room = free - ahead / self._fragment_steps
        # In turn, because workers explore differently and none may be starved.
        for index in [*sorted(idle - self._staleness.keys()), *self._staleness]:
            if index not in idle or room <= 0:
                continue
            room -= 1
            stale = self._staleness.pop(index, 0)
            refresh = stale >= settings.optimizer.max_weight_sync_delay
            updates = sum(policy.num_updates for policy in self.policies.values())
            if refresh and (
                self._published_at != updates or not all(x.is_learning for x in replays)
            ):
                self._published_at = updates
                self.workers.sync_weights()
            self._staleness[index] = self._fragment_steps + (0 if refresh else stale)
            self.workers.request(
                index, task=_transitions, refresh=refresh, by_reference=self._remote
            )

    def _prefetch(self, key: str) -> None:
        self._replays[key].prefetch(self.settings.learner_queue_size, self.policies[key].rng)

    def _learn(self, key: str) -> None:
        settings, policy, replay = self.settings, self.policies[key], self._replays[key]
        queue = replay.queue
        with self.timers.stage("learn"):
            for i in range(min(len(queue), 1 + settings.num_multi_gpu_tower_stacks)):
                if not isinstance(batch := queue[i].batch, StagedBatch):
                    queue[i] = queue[i]._replace(batch=policy.stage(batch))
            batch, ids, shard, valid = queue.popleft()
        self._prefetch(key)
        with self.timers.stage("learn"):
            learned = policy.learn_on_batch(batch)
            policy.update_target(policy.num_steps_trained)
        replay.owed = max(replay.owed - learned.steps, 0.0)
        if settings.prioritized_replay:
            # A copy, as a view would pin the whole batch in Ray's object store.
            shard.errors.append((ids.copy(), self._td_errors(learned, valid)))

    def report(self, result: dict[str, Any]) -> None:
        result["info"] |= {
            "replay_size": 0,
            "learner_queue_length": sum(len(replay.queue) for replay in self._replays.values()),
        }
        super().report(result)
