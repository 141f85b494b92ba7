"""Add up each episode's costs, in training and in evaluation."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlcore import Callbacks, EnvError, Episode
from rlcore.api import MisfitError, info_value
from rlcore_budget.config import limits_of

BUDGET = "budget"


def metric_of(settings: Any, key: str) -> str:
    """Under `info_keys`, the plain name is that of the last step's value."""
    return f"{key}_sum" if key in settings.info_keys else key


def spent(settings: Any, result: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The block `budget` of a result or an evaluation, without its multipliers."""
    found = {}
    for key, limit in limits_of(settings).items():
        mean = result["custom_metrics"].get(f"{metric_of(settings, key)}_mean", np.nan)
        # Costs are added up as float32, whose 0.1 is over a tenth.
        found[key] = {"mean": mean, "limit": limit, "kept": bool(mean <= limit * (1 + 1e-6))}
    return found


def _cost(info: Mapping[str, Any], key: str) -> float:
    """A game's info is by agent, and an agent that has yet to move may have none."""
    try:
        value = info_value(info, f"info/{key}")
    except MisfitError:
        first = key.partition("/")[0]
        agents = [x for x in info.values() if isinstance(x, Mapping) and (key in x or first in x)]
        if not agents:
            raise
        return sum(_cost(x, key) for x in agents)
    if value.size != 1:
        raise EnvError(f"cost_limit needs one number as the info's {key!r}, not {value!r:.80}.")
    return float(value.item())


class Spending(Callbacks):
    def __init__(self, settings: Any) -> None:
        self._settings, self._keys = settings, list(limits_of(settings))
        self.multipliers: dict[str, Any] = {}
        """In the driver, the latest that a result had."""

    def on_episode_step(self, episode: Episode, info: dict[str, Any]) -> None:
        sums, lacking = episode.user_data.setdefault(BUDGET, ({}, {}))
        for key in self._keys:
            try:
                sums[key] = sums.get(key, 0.0) + _cost(info, key)
            except MisfitError as error:
                lacking[key] = str(error)

    def on_episode_end(self, episode: Episode) -> None:
        sums, lacking = episode.user_data.get(BUDGET, ({}, {}))
        for key, problem in lacking.items():
            if key not in sums or not episode.policy_rewards:
                raise EnvError(f"cost_limit: {problem}.")
        for key in self._keys:
            episode.custom_metrics[metric_of(self._settings, key)] = sums.get(key, 0.0)

    def on_train_result(self, trainer: Any, result: dict[str, Any]) -> None:
        self.multipliers = {key: x["multiplier"] for key, x in result[BUDGET].items()}
        self._add_multipliers(result["evaluation"].get(BUDGET, {}))

    def on_evaluate_end(self, trainer: Any, result: dict[str, Any]) -> None:
        result[BUDGET] = spent(self._settings, result)
        self._add_multipliers(result[BUDGET])

    def _add_multipliers(self, block: Mapping[str, dict[str, Any]]) -> None:
        for key, entry in block.items():
            entry["multiplier"] = self.multipliers.get(key, 0.0)

    def get_state(self) -> Any:
        return self.multipliers

    def set_state(self, state: Any) -> None:
        self.multipliers = dict(state)
