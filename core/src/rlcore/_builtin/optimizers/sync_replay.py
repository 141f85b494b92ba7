"""Take turns: sample into one replay buffer, then learn from it."""

from collections.abc import Sequence
from typing import Any

from rlcore._builtin.replay.base_optimizer import ReplayOptimizer
from rlcore._builtin.replay.memory import Footprint, check_fit, footprint, least_bytes_per_step
from rlcore._builtin.replay.settings import ReplaySettings
from rlcore._builtin.replay.shard import ReplayShard, ShardSettings
from rlcore._builtin.replay.transitions import Transitions
from rlcore.api import Actor, Columns, OptimizerContext, Spaces

_UPDATES_PER_STEP = 32
"""A long turn of learning takes several steps, so that an interrupt is soon noticed."""


class SyncReplaySettings(ReplaySettings):
    """An algorithm that uses `SyncReplayOptimizer` derives its settings from these."""

    refused = {
        **ReplaySettings.refused,
        "num_multi_gpu_tower_stacks": "each batch is drawn when the last is done; remove it.",
        "optimizer.max_weight_sync_delay": "workers get new weights for every fragment; remove it.",
        "optimizer.num_replay_buffer_shards": "this algorithm has one buffer; remove it.",
    }


class SyncReplayOptimizer(ReplayOptimizer):
    """Each turn takes one fragment from every worker, and trains as `training_intensity` asks.

    With no intensity a turn trains on one batch. Target networks follow the steps sampled.

    A batch has one step: observation columns are [2, B, ...], the observation and the one to
    bootstrap from, and the others are [1, B, ...]. `weights` holds the importance weights. The
    algorithm's `postprocess` may add `n_steps`, the rows between the two observations, and first
    `priorities`. Later priorities are the losses' per-sample values "td_error".
    """

    @classmethod
    def check(cls, settings: SyncReplaySettings, spaces: Spaces, helpers: Sequence[Actor]) -> None:
        least = least_bytes_per_step(settings, spaces)
        check_fit(settings, [footprint(settings.buffer_size)], least)

    def __init__(self, context: OptimizerContext) -> None:
        super().__init__(context)
        capacity = self.settings.buffer_size
        self._shard = ReplayShard(ShardSettings.of(self.settings), capacity, self.policy.rng)
        self._added = 0

    def step(self) -> bool:
        size = self.settings.train_batch_size
        if self._owed < size:
            self._sample()
        with self.timers.stage("learn"):
            for _ in range(min(int(self._owed // size), _UPDATES_PER_STEP)):
                self._learn()
                self._owed -= size
            if self._owed >= size:
                return False
            if self._learning:
                self.policy.update_target(self.policy.timestep)
        self.workers.sync_weights()
        return True

    def _sample(self) -> None:
        for fragment in self.workers.sample():
            with self.timers.stage("learn"):
                transitions = Transitions.of(fragment, compress=self.settings.compress_observations)
                self._shard.add(transitions)
            self._added += len(transitions)
            self._account(len(transitions))
        if self._learning and not self.settings.training_intensity:
            self._owed = self.settings.train_batch_size

    def _learn(self) -> None:
        drawn = self._shard.draw()
        assert drawn is not None
        learned = self.policy.learn_on_batch(drawn[0])
        if self.settings.prioritized_replay:
            self._shard.update([(drawn[1], self._td_errors(learned))])

    def report(self, result: dict[str, Any]) -> None:
        result["info"]["replay_size"] = min(self._added, self.settings.buffer_size)
        if self.settings.optimizer.debug:
            result["info"]["replay_shard_0"] = self._shard.statistics()

    @property
    def _received(self) -> int:
        return self._added

    def _footprints(self) -> list[Footprint]:
        return [self._shard.footprint()]

    def _save_shards(self) -> list[Columns]:
        return [self._shard.save()]

    def _restore_shards(self, parts: Sequence[Transitions]) -> None:
        self._added = self._shard.restore(parts)
