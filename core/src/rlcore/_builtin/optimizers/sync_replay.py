"""Take turns: sample into one replay buffer, then learn from it."""

from collections.abc import Iterator, Sequence
from functools import partial

from rlcore import ConfigError
from rlcore._builtin.optimizers.replaying import ReplayOptimizer
from rlcore._builtin.replay.memory import check_fit, least_bytes_per_step
from rlcore._builtin.replay.redrawing import checked_prefill, redrawn
from rlcore._builtin.replay.settings import ReplaySettings
from rlcore._builtin.replay.shard import shard_builder
from rlcore._builtin.replay.windows import for_replay
from rlcore.api import Actor, ActorSpec, Array, Columns, OptimizerContext, Spaces, TrainablePolicy

_UPDATES_PER_STEP, _LIGHT_UPDATES_PER_STEP = 32, 128
"""A long turn of learning takes several steps, so that an interrupt is soon noticed."""


class SyncReplaySettings(ReplaySettings):
    """An algorithm that uses `SyncReplayOptimizer` derives its settings from these."""

    refused = {
        **ReplaySettings.refused,
        "num_multi_gpu_tower_stacks": "each batch is drawn when the last is done; remove it.",
        "optimizer.max_weight_sync_delay": "workers get new weights for every fragment; remove it.",
        "optimizer.num_replay_buffer_shards": "this algorithm has one buffer; remove it.",
    }


def _most_updates(policy: TrainablePolicy) -> int:
    has_images = any(leaf.image for leaf in policy.spaces.observations.leaves)
    is_light = not (has_images or policy.get_initial_state() or policy.settings.model.custom_model)
    return _LIGHT_UPDATES_PER_STEP if is_light else _UPDATES_PER_STEP


class SyncReplayOptimizer(ReplayOptimizer):
    """Each turn takes one fragment from every worker, and trains as `training_intensity` asks.

    With no intensity a turn trains on one batch. Target networks follow the steps sampled.

    A batch has one step: observation columns are [2, B, ...], the observation and the one to
    bootstrap from, and the others are [1, B, ...]. `weights` holds the importance weights. The
    algorithm's `postprocess` may add `n_steps`, the rows between the two observations, and first
    `priorities`. Later priorities are the losses' per-sample values "td_error".

    With memory a batch holds windows, and the other columns are [T, B, ...]. `networks.run` then
    gives T rows for either of the two observations, so that one loss serves both.
    """

    redraws = True

    @classmethod
    def check(cls, settings: SyncReplaySettings, spaces: Spaces, helpers: Sequence[Actor]) -> None:
        empty = shard_builder(settings, settings.buffer_size)([], 0)
        check_fit(settings, [empty.footprint()], least_bytes_per_step(settings, spaces))

    def _shards_of(self, policy: TrainablePolicy, context: OptimizerContext) -> Sequence[Actor]:
        build = partial(shard_builder(self.settings, self.settings.buffer_size), policy.rng)
        return context.actors.start([ActorSpec("replay shard", 0, build, remote=False)])

    def step(self) -> bool:
        size, replays = self.settings.train_batch_size, self._replays.items()
        if all(replay.owed < size for _, replay in replays):
            self._sample()
        with self.timers.stage("learn"):
            for key, replay in replays:
                self._learn(key, min(int(replay.owed // size), _most_updates(self.policies[key])))
            if any(replay.owed >= size for _, replay in replays):
                return False
            for key, replay in replays:
                if replay.is_learning:
                    self.policies[key].update_target(self.policies[key].timestep)
        self.workers.sync_weights()
        return True

    def _sample(self) -> None:
        settings = self.settings
        for key in (key for key, x in self._replays.items() if not x.size):
            self._prefill(key)
        for key, fragment in self.workers.sample_by_policy():
            replay = self._replays[key]
            with self.timers.stage("learn"):
                transitions = for_replay(fragment, self.policies[key].settings)
                replay.records[0].actor.call("add", key, transitions)
            replay.account(replay.records[0], transitions.steps)
            if replay.is_learning and not settings.training_intensity:
                replay.owed = settings.train_batch_size
        self._measure_once()

    def _prefill(self, key: str) -> None:
        policy, replay = self.policies[key], self._replays[key]
        for name, addon in policy.addons.items():
            for fragment in (checked_prefill(policy, name, x) for x in addon.prefill()):
                replay.restore(for_replay(fragment, policy.settings), 0)
                self.workers.measure(key, fragment)
                if replay.received > self.settings.buffer_size:
                    replay.clear()
                    raise ConfigError(f"The add-on {name!r} prefills more steps than buffer_size.")
        if replay.size:
            self.workers.sync_weights()

    def _draws(self, key: str, count: int) -> Iterator[tuple[Columns, Array]]:
        shard, size = self._replays[key].records[0].actor, self.settings.train_batch_size
        if count and not (self._is_raw(key) or self.settings.prioritized_replay):
            yield from shard.call("draws", key, count)
            return
        for number in range(count):
            if self._is_raw(key):  # One batch a turn shows the filters what add-ons make of it.
                measure = None if number else partial(self.workers.measure, key)
                yield redrawn(self.policies[key], shard.call("buffer", key), size, measure)
            else:
                yield shard.call("draw", key)

    def _learn(self, key: str, count: int) -> None:
        policy, replay = self.policies[key], self._replays[key]
        if self.settings.prioritized_replay:
            for batch, ids in self._draws(key, count):  # Each follows the errors of the one before.
                errors = self._td_errors(policy.learn_on_batch(batch), batch["valid"])
                replay.records[0].actor.call("update", key, [(ids, errors[: len(ids)])])
        else:
            policy.learn_on_batches(batch for batch, _ in self._draws(key, count))
        replay.owed -= count * self.settings.train_batch_size
