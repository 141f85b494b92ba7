"""What the two replay optimizers share: the check of memory, results and checkpoints."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore._builtin.replay.ledger import saved_transitions
from rlcore._builtin.replay.memory import MEASURE_AFTER, check_fit
from rlcore._builtin.replay.redrawing import replayed_infos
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
    Piece,
    TrainablePolicy,
)

_BUILT_IN = ("gamma", "clip_rewards", "terminal_on_life_loss")
"""Settings that a stored step's return was worked out with."""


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

    def _kept(self) -> Mapping[str, ShardSet]:
        return self._replays if self.settings.store_buffer_in_checkpoints else {}

    def _about(self, key: str) -> dict[str, Any]:
        built_in = [getattr(self.policies[key].settings, name) for name in _BUILT_IN]
        # An add-on with settings may have changed the steps, or need columns of its own.
        built_in += [name for name, x in self.policies[key].addons.items() if x.Options.defaults()]
        return {"policy": key, "settings": built_in, "shards": len(self._replays[key].records)}

    def _is_raw(self, key: str) -> bool:
        return any(addon.uses_replay for addon in self.policies[key].addons.values())

    def _suits(self, key: str, part: Transitions) -> bool:
        if "burns" not in part.columns:
            has_infos = part.columns.keys() >= set(replayed_infos(self.policies[key]))
            return has_infos and ("episode" in part.columns) == self._is_raw(key)
        rows = window_rows(self.policies[key].settings, self.settings.rollout_fragment_length)
        return (part.span, part.columns["episode_start"].shape[1]) == (rows[1], sum(rows))

    def get_pieces(self) -> Sequence[Piece]:
        return [x for key, replay in self._kept().items() for x in replay.pieces(self._about(key))]

    def set_pieces(self, pieces: Sequence[Piece]) -> None:
        for key, replay in self._replays.items():
            replay.clear()
            now = self._about(key)
            own = [x for x in pieces if all(x.about[k] == now[k] for k in ("policy", "settings"))]
            for piece, part in saved_transitions(own):
                if not self._suits(key, part):
                    break
                is_alike = piece.about["shards"] == now["shards"]
                replay.restore(part, piece.about["shard"] if is_alike else None, piece.name)

    def get_state(self) -> Mapping[str, Array]:
        return {f"{_prefix(key)}owed": np.array([x.owed]) for key, x in self._kept().items()}

    def set_state(self, state: Mapping[str, Array]) -> None:
        for key, replay in self._replays.items():
            # Formats 1 and 2 hold all of each shard here.
            shards: dict[int, Columns] = defaultdict(dict)
            for name, array in state.items():
                if name.startswith(start := f"{_prefix(key)}replay/"):
                    number, _, column = name.removeprefix(start).partition("/")
                    shards[int(number)][column] = array
            for place, arrays in enumerate(shards[number] for number in sorted(shards)):
                if self._suits(key, part := Transitions.from_arrays(arrays)):
                    replay.restore(part, place if len(shards) == len(replay.records) else None)
            owed = state.get(f"{_prefix(key)}owed", [0])[0]
            replay.owed = float(owed) if replay.is_learning else 0.0
            if key in self._kept() and self.policies[key].num_updates and not replay.size:
                logging.getLogger("rlcore").warning(
                    "Replay starts empty, so learning waits for learning_starts. None was saved "
                    "with this checkpoint, or it has other add-ons, windows of another length or "
                    "another %s.",
                    " or ".join(_BUILT_IN),
                )
