"""Whole episodes for a policy with memory, `max_seq_len` steps at a time.

A recording holds no memory of ours. So a reader follows each episode from its first step, and the
policy's state at the end of one window starts the next.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from rlcore.api import Array, Columns, Policy, is_observation
from rlcore_bc.feeding.store import StepStore

_PADDING = -1


class Reader:
    """A place in an episode, with what the policy remembers there. Episodes are store positions."""

    def __init__(self, episodes: Iterator[range], policy: Policy) -> None:
        self._episodes = episodes
        self.state = policy.get_initial_state()
        self.previous = np.zeros(policy.spaces.previous_size, np.float32)
        self._next_episode()

    def _next_episode(self) -> None:
        self.episode = next(self._episodes, range(0))
        self.position = self.episode.start

    def window(self, length: int) -> tuple[Array, Array]:
        """The next positions and where episodes start. One that fits a window is never split."""
        positions, starts = np.full(length, _PADDING), np.zeros(length, bool)
        row = 0
        while self.episode and (row == 0 or len(self.episode) <= length - row):
            steps = min(self.episode.stop - self.position, length - row)
            starts[row] = self.position == self.episode.start
            positions[row : row + steps] = range(self.position, self.position + steps)
            row += steps
            self.position += steps
            if self.position < self.episode.stop:
                break
            self._next_episode()
        return positions, starts


def play(readers: Sequence[Reader], length: int, store: StepStore, policy: Policy) -> Columns:
    """The readers' next windows as one batch [length, len(readers), ...]."""
    positions, starts = map(
        np.stack, zip(*(reader.window(length) for reader in readers), strict=True)
    )
    # Reader by reader, a window is one read from disk.
    taken = store.take(np.maximum(positions, 0))
    batch = {name: np.ascontiguousarray(x.swapaxes(0, 1)) for name, x in taken.items()}
    batch |= {"valid": (positions != _PADDING).T.copy(), "episode_start": starts.T.copy()}
    if policy.spaces.previous_size:
        actions = batch["actions"].reshape(positions.size, *batch["actions"].shape[2:])
        after = policy.spaces.previous(positions.size, actions, batch["rewards"].ravel())
        rows = [
            np.stack([reader.previous for reader in readers]),
            *after.reshape(length, len(readers), -1),
        ]
        batch["previous"] = np.stack(rows[:-1]) * ~batch["episode_start"][..., None]
        for reader, previous in zip(readers, rows[-1], strict=True):
            reader.previous = previous
    state = [np.stack(parts) for parts in zip(*(reader.state for reader in readers), strict=True)]
    batch |= {f"state/{index}": part[None] for index, part in enumerate(state)}

    # A reader that goes on has had one episode in this window, so there is nothing to reset.
    if any(reader.position > reader.episode.start for reader in readers):
        inputs = [name for name in batch if is_observation(name) or name == "previous"]
        for row in range(length):
            _, state = policy.forward({name: batch[name][row] for name in inputs}, state, False)
    for index, reader in enumerate(readers):
        goes_on = reader.position > reader.episode.start
        reader.state = [part[index] for part in state] if goes_on else policy.get_initial_state()
    return batch
