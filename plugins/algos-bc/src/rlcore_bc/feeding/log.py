"""A dataset's transitions: each step with the observation that it led to."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore.api import Array, Columns, Spaces, is_observation
from rlcore_bc.datasets.dataset import Dataset, Steps
from rlcore_bc.datasets.endings import Ending
from rlcore_bc.datasets.limits import MIB
from rlcore_bc.feeding.store import StepStore
from rlcore_bc.input_options import InputOptions

_SWEEP_BYTES, _SWEEP_ROWS = 8 * MIB, 2048


def open_transitions(
    options: InputOptions, spaces: tuple[Any, Any] | None, who: str, **uses: Any
) -> Dataset:
    """The input, if it holds all that values are learned from."""
    dataset = options.open_input(spaces, uses_endings=True, uses_next=True, **uses)
    check_transitions(dataset, who)
    return dataset


def check_transitions(dataset: Dataset, who: str) -> None:
    if name := dataset.without_rewards:
        raise ConfigError(
            f"{who} needs rewards, and {name} has no column `reward`. If it has another name, give "
            "it in input_columns."
        )
    if name := dataset.without_endings:
        raise ConfigError(
            f"{who} needs to know how episodes end, and {name} does not say. Add a column "
            "`terminated` that is true on the last step of an episode that was over for good, and "
            "false on all others, also where a time limit cut it off. If it has another name, give "
            "it in input_columns."
        )


class Log:
    """Episodes end to end, as in a fragment: after its steps, each has a row that is not `valid`.

    That row holds its last observation. A step that was cut off with none is not `valid` either.
    """

    def __init__(self, dataset: Dataset, episodes: Array, spaces: Spaces, memory_mb: int) -> None:
        self.spaces, self.lengths = spaces, dataset.lengths[episodes]
        self.terminated = dataset.endings[episodes] == Ending.TERMINATED
        self._ends = np.cumsum(self.lengths)
        self.firsts = self._ends - self.lengths + np.arange(len(episodes))
        """The row at which each episode begins."""
        self.rows = int(self._ends[-1]) + len(episodes)
        self._store, self._reward = StepStore(self.rows, memory_mb * MIB), 0.0
        self._is_whole = self.terminated.copy()
        try:
            for positions, steps in dataset.read(episodes, with_last=True):
                self._put(positions, steps)
            self._counts = np.cumsum(self.lengths - ~self._is_whole)
            self.steps = int(self._counts[-1])
            if not self.steps:
                raise ConfigError(
                    "No step of the input has a next observation, as each is cut off at once. Add "
                    "a column `next_obs`."
                )
        except BaseException:
            self.close()
            raise
        self.mean_reward = self._reward / self.steps
        self.row_bytes = self._store.row_bytes

    def _put(self, positions: Array, steps: Steps) -> None:
        episodes = np.searchsorted(self._ends, positions, side="right")
        is_last, rows = positions + 1 == self._ends[episodes], positions + episodes
        if last := steps.last:
            cut = np.searchsorted(self._ends, last.positions, side="right")
            self._is_whole[cut] = True
        seen, valid = self.spaces.observations.encode(steps.observations), ~is_last
        valid |= self._is_whole[episodes]
        self._reward += self.spaces.clip_rewards(steps.rewards)[valid].sum(dtype=np.float64)
        columns = {"actions": self.spaces.actions.encode(steps.actions), "rewards": steps.rewards}
        columns |= {"terminated": is_last & self.terminated[episodes], "valid": valid}
        self._store.put(rows, seen | columns | {"action_logp": steps.action_logp})
        if is_last.any():  # Nothing is learned from these, but they must be observations.
            self._store.put(rows[is_last] + 1, {name: x[is_last] for name, x in seen.items()})
        if last:
            seen = self.spaces.observations.encode(last.observations, np.ones(len(cut), bool))
            self._store.put(last.positions + cut + 1, seen)

    def take(self, rows: Array) -> Columns:
        return self._store.take(rows)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """The rows of so many valid steps, each as likely as any other."""
        picks = rng.integers(self.steps, size=count)
        episodes = np.searchsorted(self._counts, picks, side="right")
        before = np.where(episodes > 0, self._counts[episodes - 1], 0)
        return np.asarray(self.firsts[episodes] + picks - before)

    def fragment(self, starts: Array, length: int) -> Columns:
        """[length, len(starts)] from each of these rows on, with the rewards to train on."""
        # Sequence by sequence, each is one read from disk.
        taken = self._store.take(np.minimum(starts[:, None] + np.arange(length + 1), self.rows - 1))
        del taken["action_logp"]
        taken["rewards"] = self.spaces.clip_rewards(taken["rewards"])
        return {
            name: np.ascontiguousarray(x.swapaxes(0, 1)[: length + is_observation(name)])
            for name, x in taken.items()
        }

    def sweep(self) -> Iterator[Columns]:
        """Fragments of one shape that hold every step once."""
        room = max(_SWEEP_BYTES // self.row_bytes, 1)
        length = min(room, _SWEEP_ROWS, self.rows)
        width = min(room // length, -(-self.rows // length))
        for start in range(0, self.rows, length * width):
            yield self.fragment(start + length * np.arange(width), length)

    def close(self) -> None:
        self._store.close()
