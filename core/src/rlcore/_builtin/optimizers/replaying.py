"""What the two replay optimizers share: the check of memory, results and checkpoints."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore._builtin.replay.memory import MEASURE_AFTER, check_fit
from rlcore._builtin.replay.shard_set import ShardSet
from rlcore._builtin.replay.transitions import Transitions
from rlcore._builtin.replay.windows import priority, window_rows
from rlcore.api import (
    DEFAULT_POLICY_ID,
    Actor,
    Array,
    Columns,
    Learned,
    Optimizer,
    OptimizerContext,
    TrainablePolicy,
)


def _prefix(policy_id: str) -> str:
    return "" if policy_id == DEFAULT_POLICY_ID else f"{policy_id}:"


class ReplayOptimizer(Optimizer):
    """Each policy has a replay of its own, of `buffer_size` steps."""

    def __init__(self, context: OptimizerContext) -> None:
        super().__init__(context)
        if self.settings.burn_in and not any(x.get_initial_state() for x in self.policies.values()):
            raise ConfigError(
                "burn_in is for a model with memory. Remove it, or set model.use_lstm."
            )
        self._replays = {
            key: ShardSet(key, self._shards_of(policy, context), self.settings)
            for key, policy in self.policies.items()
        }
        self._measured = False

    def _shards_of(self, policy: TrainablePolicy, context: OptimizerContext) -> Sequence[Actor]:
        return context.helpers

    def _measure_once(self) -> None:
        replays = self._replays.values()
        if not self._measured and any(replay.received >= MEASURE_AFTER for replay in replays):
            self._measured = True
            check_fit(self.settings, [x for replay in replays for x in replay.ask("footprint")])

    def _td_errors(self, learned: Learned, valid: Array) -> Array:
        if "td_error" not in learned.per_sample:
            raise ConfigError(
                "prioritized_replay needs a loss that returns the per-sample values 'td_error'. "
                "This algorithm has none: turn prioritized_replay off."
            )
        return priority(learned.per_sample["td_error"], valid)

    def report(self, result: dict[str, Any]) -> None:
        result["info"]["replay_size"] = sum(replay.size for replay in self._replays.values())
        for key, replay in self._replays.items() if self.settings.optimizer.debug else ():
            for number, found in enumerate(replay.ask("statistics")):
                result["info"][f"{_prefix(key)}replay_shard_{number}"] = found

    def get_state(self) -> Mapping[str, Array]:
        state = {}
        for key, replay in (
            self._replays.items() if self.settings.store_buffer_in_checkpoints else ()
        ):
            state[f"{_prefix(key)}owed"] = np.array([replay.owed])
            for number, arrays in enumerate(replay.save()):
                state |= {f"{_prefix(key)}replay/{number}/{name}": x for name, x in arrays.items()}
        return state

    def set_state(self, state: Mapping[str, Array]) -> None:
        for key, replay in self._replays.items():
            shards: dict[int, Columns] = defaultdict(dict)
            for name, array in state.items():
                if name.startswith(start := f"{_prefix(key)}replay/"):
                    number, _, column = name.removeprefix(start).partition("/")
                    shards[int(number)][column] = array
            parts = [Transitions.from_arrays(shards[number]) for number in sorted(shards)]
            rows = window_rows(self.policies[key].settings, self.settings.rollout_fragment_length)
            for part in (part for part in parts if "burns" in part.columns):
                if (part.span, part.columns["episode_start"].shape[1]) != (rows[1], sum(rows)):
                    raise ConfigError(
                        "The saved replay holds windows of another length. Leave burn_in, n_step "
                        "and model.max_seq_len as they were, or start anew from initial_weights."
                    )
            replay.restore(parts)
            replay.owed = float(state[f"{_prefix(key)}owed"][0]) if replay.is_learning else 0.0
