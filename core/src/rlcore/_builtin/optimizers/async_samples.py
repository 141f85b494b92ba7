"""Learn from fragments as they arrive, while the workers go on sampling."""

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt

from rlcore._builtin.batching import Batcher
from rlcore.api import ActorSpec, Columns, Optimizer, OptimizerContext, Settings, StagedBatch


class AsyncSamplesSettings(Settings):
    """An algorithm that uses `AsyncSamplesOptimizer` derives its settings from these."""

    run_wide = True
    broadcast_interval: PositiveInt = Field(
        1, description="Training batches between two publications of the weights."
    )
    num_aggregation_workers: NonNegativeInt = Field(
        0, le=100_000, description="Actors that unpack and join the remote workers' fragments."
    )
    learner_queue_size: PositiveInt = Field(
        1, description="Waiting batches at which the workers are asked for no more."
    )
    max_requests_in_flight_per_worker: PositiveInt = Field(
        2, le=10_000, description="Fragments that a remote worker may be asked for at once."
    )
    num_sgd_iter: PositiveInt = Field(1, description="Updates on each batch.")


def _width(settings: Settings) -> int:
    """A batch is whole sequences of fragments, so `train_batch_size` is rounded up to that."""
    return -(-settings.train_batch_size // settings.rollout_fragment_length)


class _Aggregator:
    def __init__(self, width: int, generation: int = 0) -> None:
        self._batchers: dict[str, Batcher] = defaultdict(lambda: Batcher(width))

    def add(self, policy_id: str, *fragments: Columns) -> list[tuple[str, Columns]]:
        return [(policy_id, batch) for batch in self._batchers[policy_id].add(*fragments)]


class AsyncSamplesOptimizer(Optimizer):
    """Workers get their next request before the learner starts on a batch, so the two overlap.

    Nothing is requested while the queue is full. It can therefore grow past its size only by the
    requests that were open.
    """

    @classmethod
    def helpers(cls, settings: AsyncSamplesSettings) -> Sequence[ActorSpec]:
        count = settings.num_aggregation_workers if settings.num_workers else 0
        build = partial(_Aggregator, _width(settings))
        return [ActorSpec("aggregator", index + 1, build) for index in range(count)]

    def __init__(self, context: OptimizerContext) -> None:
        super().__init__(context)
        self._aggregators = deque(context.helpers)
        self._own = _Aggregator(_width(self.settings))
        self._group = -(-_width(self.settings) // self.workers.envs_per_worker)
        """Fragments that make a batch."""
        self._references: dict[str, list[Any]] = {key: [] for key in self.policies}
        self._queue: deque[tuple[str, Columns | StagedBatch]] = deque()
        self._unpublished = 0

    def step(self) -> bool:
        remote = bool(self.workers.remote_workers())
        if not self._queue:
            self._request()
            self._receive(1.0)
        elif remote:
            self._receive(0.0)
        if not self._queue:
            return False
        with self.timers.stage("learn"):
            for i in range(min(len(self._queue), 1 + self.settings.num_multi_gpu_tower_stacks)):
                key, batch = self._queue[i]
                if not isinstance(batch, StagedBatch):
                    self._queue[i] = key, self.policies[key].stage(batch)
            key, batch = self._queue.popleft()
        if remote:
            self._request()
        with self.timers.stage("learn"):
            for _ in range(self.settings.num_sgd_iter):
                self.policies[key].learn_on_batch(batch)
            self.policies[key].update_target(self.policies[key].num_steps_trained)
        self._unpublished += 1
        if self._unpublished >= self.settings.broadcast_interval:
            self._unpublished = 0
            self.workers.sync_weights()
        return True

    def _request(self) -> None:
        ready = [aggregator for aggregator in self._aggregators if aggregator.ready]
        if len(self._queue) >= self.settings.learner_queue_size:
            return
        waiting = max(map(len, self._references.values()))
        if waiting >= self._group * (1 + len(ready)) or (self._aggregators and not ready):
            return
        with self.timers.stage("sync"):
            while idle := self.workers.idle(self.settings.max_requests_in_flight_per_worker):
                for index in idle:
                    self.workers.request(index, by_reference=bool(self._aggregators))

    def _receive(self, timeout: float) -> None:
        for key, delivery in self.workers.collect_by_policy(timeout):
            if self._aggregators:
                self._references[key].append(delivery.payload)
            else:
                with self.timers.stage("learn"):
                    self._queue.extend(self._own.add(key, delivery.payload))
        for _ in range(len(self._aggregators)):
            aggregator = self._aggregators[0]
            self._aggregators.rotate()
            for key, waiting in sorted(self._references.items(), key=lambda x: -len(x[1])):
                while aggregator.ready and aggregator.pending < 2 and len(waiting) >= self._group:
                    aggregator.send("add", key, *waiting[: self._group], then=self._queue.extend)
                    del waiting[: self._group]

    def report(self, result: dict[str, Any]) -> None:
        result["info"]["learner_queue_length"] = len(self._queue)
