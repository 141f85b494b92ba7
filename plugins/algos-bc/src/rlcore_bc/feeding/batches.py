"""Batches [T, B, ...] of recorded steps: single steps, or sequences for a policy with memory."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from rlcore.api import Array, Columns, Policy, Spaces
from rlcore_bc.config import BCSettings
from rlcore_bc.datasets.dataset import Dataset
from rlcore_bc.datasets.limits import MIB
from rlcore_bc.feeding.returns import returns_to_go
from rlcore_bc.feeding.sequences import Reader, play
from rlcore_bc.feeding.shares import Share
from rlcore_bc.feeding.store import StepStore

# A batch takes its readers from this many times as many, so that one batch is unlike the next.
_POOL = 8
# Readers that all began at the start of an episode this long would take long to see the rest.
_LONG_EPISODE = 1000


class Recording:
    """A share of the dataset, in the columns that networks read."""

    def __init__(
        self, dataset: Dataset, share: Share, spaces: Spaces, settings: BCSettings, title: str
    ) -> None:
        self._own, self._settings = share.own, settings
        lengths = dataset.lengths[share.episodes]
        self._ends = np.cumsum(lengths)
        self._starts = self._ends - lengths
        self._store = StepStore(int(self._ends[-1]), settings.input_memory_mb * MIB)
        self._width = -(-settings.batch_size // settings.model.max_seq_len)
        self._rewards = np.zeros(self._ends[-1], np.float32)
        try:
            for positions, steps in dataset.read(share.episodes, title):
                columns = spaces.observations.encode(steps.observations)
                columns["actions"] = spaces.actions.encode(steps.actions)
                self._rewards[positions] = steps.rewards
                columns |= {"rewards": steps.rewards, "positions": positions}
                self._store.put(positions, columns)
        except BaseException:
            self.close()
            raise

    def returns(self, gamma: float) -> Array:
        """For each of the batches' `positions`."""
        return returns_to_go(self._rewards, self._ends - self._starts, gamma)

    def at_random(self, policy: Policy, rng: np.random.Generator) -> Iterator[Columns]:
        """Endless batches, in which each of the share's steps is as likely as any other."""
        own, size = self._own, self._settings.batch_size
        if not policy.get_initial_state():
            return (self._steps(rng.integers(own.start, own.stop, size)) for _ in count())
        episodes = self._random_episodes(rng)
        readers = [Reader(episodes, policy) for _ in range(_POOL * self._width)]
        for reader in readers:
            if len(reader.episode) > _LONG_EPISODE:
                reader.position += int(rng.integers(len(reader.episode)))
        return (
            self._sequences(
                [readers[i] for i in rng.permutation(len(readers))[: self._width]], policy
            )
            for _ in count()
        )

    def once(self, policy: Policy, most: int) -> Iterator[Columns]:
        """Every step once or, of more than `most`, about that many: the same ones each time."""
        rng, size = np.random.default_rng(0), self._settings.batch_size
        if not policy.get_initial_state():
            chosen = np.sort(rng.choice(len(self._own), min(most, len(self._own)), replace=False))
            for start in range(0, len(chosen), size):
                yield self._steps(self._own.start + chosen[start : start + size])
            return
        episodes = map(self._episode, rng.permutation(len(self._ends)))
        readers = [Reader(episodes, policy) for _ in range(self._width)]
        while most > 0 and any(reader.episode for reader in readers):
            batch = self._sequences(readers, policy)
            most -= int(batch["valid"].sum())
            yield batch

    def _episode(self, index: int) -> range:
        return range(self._starts[index], self._ends[index])

    def _random_episodes(self, rng: np.random.Generator) -> Iterator[range]:
        """An episode that is also a neighbour's is drawn only as often as it is this share's."""
        owned = np.minimum(self._ends, self._own.stop) - np.maximum(self._starts, self._own.start)
        edges = np.cumsum(owned / (self._ends - self._starts))
        while True:
            yield self._episode(int(np.searchsorted(edges, rng.random() * edges[-1])))

    def _steps(self, positions: Array) -> Columns:
        """T is 1. A short batch is padded, so that its shape stays the same."""
        size = self._settings.batch_size
        batch = self._store.take(np.resize(positions, (1, size)))
        return batch | {"valid": (np.arange(size) < len(positions))[None]}

    def _sequences(self, readers: list[Reader], policy: Policy) -> Columns:
        return play(readers, self._settings.model.max_seq_len, self._store, policy)

    def close(self) -> None:
        self._store.close()
