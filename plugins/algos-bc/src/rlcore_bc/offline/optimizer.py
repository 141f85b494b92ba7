"""The loop of offline RL: the learner draws from the logs itself, and nothing is sampled."""

import math
import weakref
from typing import Any

import numpy as np

from rlcore.api import Optimizer, OptimizerContext, Source, SourceContext
from rlcore_bc.estimating.held_out import HeldOut
from rlcore_bc.feeding.log import Log, check_transitions
from rlcore_bc.feeding.source import CheckedInput, check_input
from rlcore_bc.offline.config import OfflineSettings

_MOST_UPDATES, _MOST_BYTES = 32, 2**22
"""Of one step of the loop."""
_CENTRED = 0.99
"""The share of the mean reward that the scale leaves out. With all of it, equal rewards would have
no scale."""


def check_logs(
    name: str, settings: OfflineSettings, spaces: tuple[Any, Any] | None
) -> CheckedInput:
    checked = check_input(settings, spaces, name, settings.gamma, uses_next=True)
    check_transitions(checked.dataset, name)
    return checked


class SpacesSource(Source):
    """It only tells the run the logs' spaces."""

    num_envs = 1

    def __init__(self, context: SourceContext) -> None:
        dataset = context.setup.dataset
        self.observation_space, self.action_space = dataset.observation_space, dataset.action_space


class LogOptimizer(Optimizer):
    """The run's clock counts the steps that are trained on."""

    result_keys = ("mean_loss", "estimate")

    def __init__(self, context: OptimizerContext) -> None:
        super().__init__(context)
        checked, settings = context.setup, self.settings
        self._log = Log(
            checked.dataset, checked.training, self.policy.spaces, settings.input_memory_mb
        )
        weakref.finalize(self, self._log.close)
        self._held_out = HeldOut(checked, self.policy)
        self._id = next(iter(self.policies))
        self._losses: list[float] = []
        self._began: int | None = None
        """The run's clock as this iteration began."""

    def step(self) -> bool:
        policy, log, size = self.policy, self._log, self.settings.train_batch_size
        if not policy.num_updates:
            self._start()
        self._began = policy.timestep if self._began is None else self._began
        left = self._began + self.settings.timesteps_per_iteration - policy.timestep
        count = max(min(_MOST_UPDATES, _MOST_BYTES // (size * log.row_bytes), -(-left // size)), 1)
        with self.timers.stage("learn"):
            drawn = log.fragment(log.draw(count * size, policy.rng), 1)
            learned = policy.learn_on_batches(
                {name: np.ascontiguousarray(x[:, i : i + size]) for name, x in drawn.items()}
                for i in range(0, count * size, size)
            )
        self._losses += [each.metrics["critic_loss"] for each in learned]
        self.workers.count(count * size, ())
        return True

    def _start(self) -> None:
        """Show the filters all of the logs, and start new values at those of a usual state."""
        policy, log, settings = self.policy, self._log, self.settings
        is_scaled = settings.reward_filter == "auto"
        is_new = settings.initial_weights is None or (is_scaled and policy.value_scale == 1)
        discount = settings.gamma * (1 - log.terminated.sum() / log.steps)
        # Where nothing ends, a constant in the rewards says nothing, and would drown what they say.
        centre = 0.0 if log.terminated.any() or discount == 1 else _CENTRED * log.mean_reward
        for fragment in log.sweep():
            self.workers.measure(self._id, fragment | {"rewards": fragment["rewards"] - centre})
        self.workers.sync_weights()
        if is_new and discount < 1:
            weights, usual = policy.get_weights(), log.mean_reward / (1 - discount)
            for name in (x for x in weights if x.endswith(("/head/q/b", "/head/value/b"))):
                weights[name] += usual / policy.value_scale
            policy.set_weights(weights)
            policy.reset_targets()

    def report(self, result: dict[str, Any]) -> None:
        result["mean_loss"] = float(np.mean(self._losses)) if self._losses else math.nan
        self._losses, self._began = [], None
        self.workers.sync_weights()
        with self.timers.stage("estimate"):
            self._held_out.report(result)
