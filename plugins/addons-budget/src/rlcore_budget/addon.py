"""Charge each step for its costs, at prices that hold episodes to their limits."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from rlcore import Callbacks, EnvError, Episode
from rlcore.api import (
    DEFAULT_POLICY_ID,
    AddOn,
    AddOnContext,
    Algorithm,
    Array,
    AsyncSamplesSettings,
    Columns,
    SyncReplaySettings,
    SyncSamplesSettings,
)
from rlcore_budget.config import BudgetOptions, limits_of
from rlcore_budget.multiplier import POLICY_GAINS, VALUE_GAINS, Multiplier, Sizes
from rlcore_budget.spending import BUDGET, Spending, metric_of, spent

_RETURNS = ("episode_reward", "policy_reward_mean", "success_rate")
_REPLAY_UPDATES, _BATCHES, _FEWEST_STEPS = 300, 5, 10_000
"""What a learner takes to respond to a new price: with replay, and the two bounds without."""
_MEMORY = 10
"""Periods over which the sizes of rewards and costs are measured."""


def _is_kept(settings: Any, result: Mapping[str, Any]) -> bool:
    """In training, and in any evaluation that the result has."""
    played = result.get("evaluation")
    blocks = result.get(BUDGET, {}), spent(settings, played) if played else {}
    return all(entry["kept"] for block in blocks for entry in block.values())


def _moments(values: Array) -> list[float]:
    values = values.astype(np.float64).ravel()
    return [len(values), values.sum(), np.abs(values).sum(), float(values @ values)]


class Budget(AddOn):
    Options = BudgetOptions
    result_keys = (BUDGET,)

    @classmethod
    def suits(cls, algorithm: Algorithm) -> bool:
        kinds = SyncSamplesSettings, AsyncSamplesSettings, SyncReplaySettings
        return issubclass(algorithm.settings, kinds) and not algorithm.source

    @classmethod
    def callbacks(cls, settings: Any) -> Callbacks:
        return Spending(settings)

    @classmethod
    def waits(cls, settings: Any, key: str, result: Mapping[str, Any]) -> str | None:
        judged = result["evaluation"] if key.startswith("evaluation/") else result
        is_return = key.removeprefix("evaluation/").startswith(_RETURNS)
        return "cost_limit is not kept" if is_return and not _is_kept(settings, judged) else None

    def __init__(self, context: AddOnContext) -> None:
        super().__init__(context)
        self.uses_replay, self._limits = context.has_replay, limits_of(self.settings)
        self.info_columns = list(self._limits)
        self._multipliers = {key: Multiplier() for key in self._limits}
        self._rewards = np.zeros(4)
        self._costs = {key: np.zeros(4) for key in self._limits}
        """Fading `_moments` of the steps."""
        self._length = 0.0
        """Of an episode."""
        self._said: list[str] = []
        self._was_kept = False
        self._publish()

    def _publish(self) -> None:
        self.shared = {key: x.value for key, x in self._multipliers.items()}

    def _charged(self, fragment: Columns) -> Columns:
        rewards = fragment["rewards"].astype(np.float64)
        for key, price in self.shared.items():
            rewards -= price * fragment[f"info/{key}"].reshape(rewards.shape).astype(np.float64)
        return fragment | {"rewards": rewards.astype(np.float32)}

    def on_fragment(self, fragment: Columns) -> Columns:
        valid = fragment["valid"] != 0
        costs = {key: fragment[f"info/{key}"] for key in self._limits}
        for key in (key for key, x in costs.items() if x.size != valid.size):
            raise EnvError(f"cost_limit needs one number a step as the info's {key!r}.")
        moments = {key: _moments(x[valid]) for key, x in costs.items()}
        self.notes = _moments(fragment["rewards"][valid]), moments
        # Replay keeps the rewards raw, so that old steps are charged today's prices.
        return fragment if self.uses_replay else self._charged(fragment)

    def redraw(self, fragment: Columns, buffer: Any, ids: Array) -> Columns:
        return self._charged(fragment)

    def _period(self) -> float:
        """The steps in which the learner can respond to a price, and episodes can show it."""
        settings, workers = self.settings, self.context.workers
        envs = max(len(workers.remote_workers()), 1) * workers.envs_per_worker
        steps = max(_BATCHES * settings.train_batch_size, _FEWEST_STEPS)
        if self.uses_replay:
            turn = envs * settings.rollout_fragment_length
            intensity = settings.training_intensity
            steps = _REPLAY_UPDATES * (settings.train_batch_size / intensity if intensity else turn)
        return float(max(steps, 2 * envs * self._length))

    def _sizes(self, key: str) -> Sizes:
        _, mean, size, square = (self._rewards / self._rewards[0]).tolist()
        _, _, cost, cost_square = (self._costs[key] / max(self._costs[key][0], 1)).tolist()
        size = size or 1.0  # Without any reward, every price has the same effect.
        spread = max(math.sqrt(max(square - mean * mean, 0)), 0.01 * size)
        charge = cost_square / cost if cost_square else 0.0
        return Sizes(spread, size * self._length, charge, cost * self._length * bool(charge))

    def _is_warming_up(self) -> bool:
        """Whether actions cannot follow a price yet."""
        options = self.settings.exploration_config
        until = max(options.get(x, 0) for x in ("random_timesteps", "warmup_timesteps"))
        return self.policy.timestep < until or not getattr(self.policy, "num_updates", 0)

    def count(self, notes: Any, episodes: Sequence[Episode]) -> None:
        if notes:
            fading = math.exp(-notes[0][0] / (_MEMORY * self._period()))
            self._rewards = fading * self._rewards + notes[0]
            self._costs = {key: fading * x + notes[1][key] for key, x in self._costs.items()}
        if not episodes or not self._rewards[0]:
            return
        for episode in episodes:
            self._length += (episode.length - self._length) * (0.05 if self._length else 1)
        for key, multiplier in self._multipliers.items():
            name, limit, sizes = metric_of(self.settings, key), self._limits[key], self._sizes(key)
            # A cost that few episodes have takes that many more to measure.
            rarity = sizes.charge / max(limit, sizes.costs) if sizes.costs else 0
            periods = len(episodes) / max(self._period() / max(self._length, 1), 8 * rarity)
            cost = sum(x.custom_metrics[name] for x in episodes) / len(episodes)
            multiplier.observe(cost, periods)
            if self._is_warming_up():
                multiplier.age = math.ulp(0)
            else:
                gains = VALUE_GAINS if self.uses_replay else POLICY_GAINS
                multiplier.steer(limit, sizes, periods, gains)
        self._publish()

    def report(self, result: dict[str, Any]) -> None:
        block, own = result.setdefault(BUDGET, spent(self.settings, result)), self.context.policy_id
        for key, multiplier in self._multipliers.items():
            entry = block[key]
            entry["kept"] &= multiplier.cost <= entry["limit"] * (1 + 1e-6) or not entry["mean"]
            if own == DEFAULT_POLICY_ID:
                entry["multiplier"] = multiplier.value
            else:
                entry.setdefault("multiplier", {})[own] = multiplier.value
            if multiplier.is_stuck and key not in self._said:
                self._said.append(key)
                self._warn(
                    result,
                    f"cost_limit may be impossible to meet: episodes have a {key} of "
                    f"{entry['mean']:.4g} against a limit of {entry['limit']:g}, and it does not "
                    "fall at a price that outweighs the rewards. Raise the limit, or explore less.",
                )
        self._was_kept |= _is_kept(self.settings, result)

    def conclude(self, result: dict[str, Any]) -> None:
        for key, entry in result[BUDGET].items() if not self._was_kept else ():
            if entry["mean"] > entry["limit"]:
                self._warn(
                    result,
                    f"cost_limit was never met: episodes have a {key} of {entry['mean']:.4g} "
                    f"against a limit of {entry['limit']:g}, so no checkpoint keeps it. Train for "
                    "longer, or raise the limit.",
                )

    def _warn(self, result: dict[str, Any], text: str) -> None:
        if text not in result["warnings"]:  # In a game, every policy has the same to say.
            result["warnings"].append(text)
            logging.getLogger("rlcore").warning("%s", text)

    def score(self, result: Mapping[str, Any], score: float | None) -> float | None:
        """Where the run evaluates, the greedy policy must have been seen to keep the limits too."""
        is_unchecked = self.settings.evaluation_interval and not result.get("evaluation")
        return score if _is_kept(self.settings, result) and not is_unchecked else None

    def get_state(self) -> dict[str, Any]:
        costs = {key: [asdict(x), self._costs[key]] for key, x in self._multipliers.items()}
        return {
            "costs": costs,
            "rewards": self._rewards,
            "length": self._length,
            "said": self._said,
            "was_kept": self._was_kept,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        for key in self._limits.keys() & state["costs"].keys():
            fields, moments = state["costs"][key]
            self._multipliers[key] = Multiplier(**{k: float(x) for k, x in fields.items()})
            self._costs[key] = np.array(moments, float).reshape(4)
        self._rewards = np.array(state["rewards"], float).reshape(4)
        self._length, self._was_kept = float(state["length"]), bool(state["was_kept"])
        self._said = list(map(str, state["said"]))
        self._publish()
