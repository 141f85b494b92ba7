"""A stop on the return waits until the latest policy earns that return.

The reported mean is over episodes that earlier weights played, and a policy can fall in between.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlcore._base.nests import get_nested
from rlcore._training.evaluation import Evaluator
from rlcore._training.stop import Stop
from rlcore._training.trainer import Trainer

_RETURNS = ("episode_reward_mean", "policy_reward_mean", "success_rate")
_EPISODES, _TRIES = 30, 10
_log = logging.getLogger("rlcore")


class Confirmation:
    def __init__(self, trainer: Trainer, stop: Stop) -> None:
        self._trainer, self._stop, self._failures = trainer, stop, 0
        self._evaluator: Evaluator | None = None
        self.fell_short = False
        """Whether the policy was found to earn less than the last result says."""
        settings, env, teams = trainer.settings, trainer._spec.env, trainer._spec.multiagent
        if settings.evaluation_interval or settings.evaluation_num_workers:
            self._evaluator = trainer._evaluator
        # A run's only environment may be a machine of which there is no second.
        are_many = max(settings.num_workers, 1) * settings.num_envs_per_worker > 1
        may_play = env and (env.is_stock or are_many or self._evaluator)
        is_same_task = not (trainer.algorithm.source or teams.self_play or teams.opponent)
        is_allowed = trainer.workers.coordinator.may_evaluate
        self._is_possible = bool(may_play and is_same_task and is_allowed)

    def reached(self, result: Mapping[str, Any]) -> str | None:
        """As `Stop.reached`."""
        self.fell_short, key = False, self._stop.reached(result)
        if not key or key.partition("/")[0] not in _RETURNS or not self._is_possible:
            return key
        if other := self._stop.reached({**result, **dict.fromkeys(_RETURNS)}):
            return other
        count = min(_EPISODES, result["episodes_in_window"])
        try:
            self._evaluator = self._evaluator or self._new_evaluator(count, result)
            earned = get_nested(played := self._evaluator.evaluate(count, None, False), key)
        except Exception as error:
            _log.warning("Could not check that the latest policy earns its %s: %r", key, error)
            return key
        is_held = self._stop.is_held(key, {**result, "evaluation": played})
        if earned is None or (earned >= self._stop.limits[key] and not is_held):
            return key
        self.fell_short, self._failures = True, self._failures + 1
        goes_on = self._failures < _TRIES
        if self._failures in (1, _TRIES):
            _log.warning(
                "%s is at its stop, but the latest policy earns %.4g in %d greedy episodes%s. %s",
                *(key, earned, count, ", which an add-on does not accept" * is_held),
                "Training goes on." if goes_on else f"After {_TRIES} such checks the run ends.",
            )
        return None if goes_on else key

    def _new_evaluator(self, count: int, result: Mapping[str, Any]) -> Evaluator:
        trainer, spec, settings = self._trainer, self._trainer._spec, self._trainer.settings
        # A greedy policy may go round in circles.
        longest = min(1000 + 10 * result["episode_len_mean"], settings.evaluation_max_episode_steps)
        changes = {"evaluation_duration": count, "evaluation_max_episode_steps": int(longest)}
        if settings.num_workers and spec.env and not spec.env.is_stock:
            changes |= {"num_workers": 0, "num_envs_per_worker": 1}  # It then plays in a child.
        policy = replace(spec.policy, settings=settings.model_copy(update=changes))
        spec = replace(spec, policy=policy, callbacks=None)
        return Evaluator(spec, trainer.policies, trainer._supervisor, beside_training=True)
