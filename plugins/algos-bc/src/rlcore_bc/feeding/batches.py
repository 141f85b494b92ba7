"""Batches [T, B, ...] of recorded steps: single steps, or sequences for a policy with memory."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from rlcore.api import Array, Columns, Policy, Spaces, is_observation
from rlcore_bc.config import BCSettings
from rlcore_bc.datasets.dataset import Dataset
from rlcore_bc.datasets.endings import Ending
from rlcore_bc.datasets.limits import MIB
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
        self,
        dataset: Dataset,
        share: Share,
        spaces: Spaces,
        settings: BCSettings,
        title: str,
        *,
        with_last: bool = False,
    ) -> None:
        """`with_last` also keeps the observation after each episode that was not terminated."""
        self._own, self._settings = share.own, settings
        self.lengths, self.endings = (
            dataset.lengths[share.episodes],
            dataset.endings[share.episodes],
        )
        self._ends = np.cumsum(self.lengths)
        self._starts = self._ends - self.lengths
        self._last = self._ends - 1
        """Where each episode's last observation is stored. Its last step's may stand in."""
        is_cut, steps = (self.endings != Ending.TERMINATED) & with_last, int(self._ends[-1])
        spare = steps + np.cumsum(is_cut) - 1
        self._store = StepStore(steps + int(is_cut.sum()), settings.input_memory_mb * MIB)
        self._width = -(-settings.batch_size // settings.model.max_seq_len)
        self.rewards = np.zeros(steps, np.float32)
        try:
            for positions, read in dataset.read(share.episodes, title, with_last=with_last):
                columns = spaces.observations.encode(read.observations)
                columns["actions"] = spaces.actions.encode(read.actions)
                self.rewards[positions] = read.rewards
                columns |= {"rewards": read.rewards, "positions": positions}
                self._store.put(positions, columns)
                if last := read.last:
                    episodes = np.searchsorted(self._ends, last.positions, side="right")
                    self._last[episodes] = spare[episodes]
                    seen = spaces.observations.encode(
                        last.observations, np.ones(len(episodes), bool)
                    )
                    self._store.put(spare[episodes], seen)
        except BaseException:
            self.close()
            raise

    def last_rows(self, episodes: Array, policy: Policy) -> Columns:
        """Rows [T, len(episodes), ...] that end in these episodes' last observations.

        A memory starts blank, at most `max_seq_len` rows earlier.
        """
        state = policy.get_initial_state()
        if not state:
            taken = self._store.take(self._last[episodes][None])
            return {name: x for name, x in taken.items() if is_observation(name)}
        length, firsts = self._settings.model.max_seq_len, self._starts[episodes, None]
        positions = self._ends[episodes, None] + np.arange(-length, 0)
        steps = self._store.take(np.maximum(positions, firsts))
        last = self._store.take(self._last[episodes, None])
        batch = {x: np.hstack([steps[x][:, 1:], last[x]]) for x in last if is_observation(x)}
        batch["episode_start"] = positions + 1 <= firsts
        if policy.spaces.previous_size:
            actions = steps["actions"].reshape(positions.size, *steps["actions"].shape[2:])
            previous = policy.spaces.previous(positions.size, actions, steps["rewards"].ravel())
            batch["previous"] = previous.reshape(*positions.shape, -1)
            batch["previous"][batch["episode_start"]] = 0
        batch |= {f"state/{i}": np.stack([x[None]] * len(episodes)) for i, x in enumerate(state)}
        return {name: np.ascontiguousarray(x.swapaxes(0, 1)) for name, x in batch.items()}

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
