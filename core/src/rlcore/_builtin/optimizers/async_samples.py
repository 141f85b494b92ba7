"""Learn from fragments as they arrive, while the workers go on sampling."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt

from rlcore._builtin.batching import Batcher
from rlcore._settings.base import MOST_ACTORS
from rlcore.api import ActorSpec, Columns, Optimizer, OptimizerContext, Settings, StagedBatch


class AsyncSamplesSettings(Settings):
    """An algorithm that uses `AsyncSamplesOptimizer` derives its settings from these."""

    broadcast_interval: PositiveInt = Field(
        1, description="Training batches between two publications of the weights."
    )
    num_aggregation_workers: NonNegativeInt = Field(
        0, le=MOST_ACTORS, description="Actors that unpack and join the remote workers' fragments."
    )
    learner_queue_size: PositiveInt = Field(
        1, description="Waiting batches at which the workers are asked for no more."
    )
    max_requests_in_flight_per_worker: PositiveInt = Field(
        2, le=10_000, description="Fragments that a remote worker may be asked for at once."
    )
    num_sgd_iter: PositiveInt = Field(1, description="Updates on each batch.")


def _lanes(settings: Settings) -> int:
    """A batch is whole lanes of fragments, so `train_batch_size` is rounded up to that."""
    return -(-settings.train_batch_size // settings.rollout_fragment_length)


def _new_batcher(width: int, generation: int) -> Batcher:
    return Batcher(width)


class AsyncSamplesOptimizer(Optimizer):
    """Workers get their next request before the learner starts on a batch, so the two overlap.

    Nothing is requested while the queue is full. It can therefore grow past its size only by the
    requests that were open.
    """

    @classmethod
    def helpers(cls, settings: AsyncSamplesSettings) -> Sequence[ActorSpec]:
        count = settings.num_aggregation_workers if settings.num_workers else 0
        build = partial(_new_batcher, _lanes(settings))
        return [ActorSpec("aggregator", index + 1, build) for index in range(count)]

    def __init__(self, context: OptimizerContext) -> None:
        super().__init__(context)
        self._aggregators = deque(context.helpers)
        self._batcher = Batcher(_lanes(self.settings))
        self._group = -(-_lanes(self.settings) // self.workers.envs_per_worker)
        """Fragments that make a batch."""
        self._references: list[Any] = []
        self._queue: deque[Columns] = deque()
        self._staged: deque[StagedBatch] = deque()
        self._unpublished = 0

    def step(self) -> bool:
        remote = bool(self.workers.remote_workers())
        if not self._queue and not self._staged:
            self._request()
            self._receive(1.0)
        elif remote:
            self._receive(0.0)
        if not self._queue and not self._staged:
            return False
        with self.timers.stage("learn"):
            self._stage(1)
            batch = self._staged.popleft()
            self._stage(self.settings.num_multi_gpu_tower_stacks)
        if remote:
            self._request()
        with self.timers.stage("learn"):
            for _ in range(self.settings.num_sgd_iter):
                self.policy.learn_on_batch(batch)
            self.policy.update_target(self.policy.num_steps_trained)
        self._unpublished += 1
        if self._unpublished >= self.settings.broadcast_interval:
            self._unpublished = 0
            self.workers.sync_weights()
        return True

    def _stage(self, count: int) -> None:
        while self._queue and len(self._staged) < count:
            self._staged.append(self.policy.stage(self._queue.popleft()))

    def _request(self) -> None:
        ready = [aggregator for aggregator in self._aggregators if aggregator.ready]
        if len(self._queue) + len(self._staged) >= self.settings.learner_queue_size:
            return
        if len(self._references) >= self._group * (1 + len(ready)) or (
            self._aggregators and not ready
        ):
            return
        with self.timers.stage("sync"):
            while idle := self.workers.idle(self.settings.max_requests_in_flight_per_worker):
                for index in idle:
                    self.workers.request(index, by_reference=bool(self._aggregators))

    def _receive(self, timeout: float) -> None:
        payloads = [delivery.payload for delivery in self.workers.collect(timeout)]
        if not self._aggregators:
            with self.timers.stage("learn"):
                self._queue.extend(self._batcher.add(*payloads))
            return
        self._references += payloads
        for _ in range(len(self._aggregators)):
            aggregator = self._aggregators[0]
            self._aggregators.rotate()
            while (
                aggregator.ready and aggregator.pending < 2 and len(self._references) >= self._group
            ):
                group = self._references[: self._group]
                del self._references[: self._group]
                aggregator.send("add", *group, then=self._queue.extend)

    def report(self, result: dict[str, Any]) -> None:
        result["info"]["learner_queue_length"] = len(self._queue) + len(self._staged)
