"""What the two replay optimizers share: the ratio of training to sampling, and checkpoints."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from rlcore import ConfigError
from rlcore._builtin.replay.memory import MEASURE_AFTER, Footprint, check_fit
from rlcore._builtin.replay.transitions import Transitions
from rlcore.api import Array, Columns, Learned, Optimizer, OptimizerContext


class ReplayOptimizer(Optimizer):
    def __init__(self, context: OptimizerContext) -> None:
        super().__init__(context)
        if self.policy.get_initial_state():
            raise ConfigError(
                "Replay keeps single steps, so it cannot train a model with memory. Use one "
                "without `initial_state`, and stack frames in the environment."
            )
        self._owed = 0.0
        """Steps of training that `training_intensity` asks for and that are not yet done."""
        self._measured = False

    @property
    @abstractmethod
    def _received(self) -> int:
        """The steps that have reached replay, and were not lost."""

    @abstractmethod
    def _footprints(self) -> list[Footprint]: ...

    @abstractmethod
    def _save_shards(self) -> list[Columns]: ...

    @abstractmethod
    def _restore_shards(self, parts: Sequence[Transitions]) -> None: ...

    @property
    def _learning(self) -> bool:
        return self._received >= max(self.settings.learning_starts, 1)

    def _account(self, steps: int) -> None:
        """Take note that `_received` has just grown by `steps`."""
        if intensity := self.settings.training_intensity:
            past_start = self._received - self.settings.learning_starts
            self._owed += intensity * min(max(past_start, 0), steps)
        if not self._measured and self._received >= MEASURE_AFTER:
            self._measured = True
            check_fit(self.settings, self._footprints())

    def _td_errors(self, learned: Learned) -> Array:
        if "td_error" not in learned.per_sample:
            raise ConfigError(
                "prioritized_replay needs a loss that returns the per-sample values 'td_error'. "
                "This algorithm has none: turn prioritized_replay off."
            )
        return learned.per_sample["td_error"].reshape(-1)

    def get_state(self) -> Mapping[str, Array]:
        if not self.settings.store_buffer_in_checkpoints:
            return {}
        state = {
            f"replay/{number}/{key}": array
            for number, arrays in enumerate(self._save_shards())
            for key, array in arrays.items()
        }
        return state | {"owed": np.array([self._owed])}

    def set_state(self, state: Mapping[str, Array]) -> None:
        shards: dict[int, Columns] = defaultdict(dict)
        for name, array in state.items():
            if name.startswith("replay/"):
                _, number, key = name.split("/", 2)
                shards[int(number)][key] = array
        parts = [Transitions.from_arrays(shards[number]) for number in sorted(shards)]
        self._restore_shards(parts)
        self._owed = float(state["owed"][0]) if parts and self._learning else 0.0
