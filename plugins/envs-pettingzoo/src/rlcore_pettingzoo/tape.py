"""One policy's moves in the order in which they were made, and fragments cut from them.

A fragment holds each agent's own moves one after another, so that the row after a valid one is that
agent's next observation. These runs are laid end to end and folded into sequences of T rows, which
leaves no gaps however unevenly the agents move.
"""

from collections.abc import Sequence

import numpy as np

from rlcore.api import Array, Columns, Spaces
from rlcore_pettingzoo.games import Seat

_STEP_KEYS = ("actions", "action_logp", "rewards", "terminated", "truncated", "valid")


class Tape:
    """A row is an observation. It becomes `valid` once its agent has been shown the next."""

    def __init__(self, spaces: Spaces, max_seq_len: int) -> None:
        self._spaces, self._chunk = spaces, max_seq_len
        self._count = self._lives = 0
        self._waiting: dict[Seat, None] = {}
        """The seats whose latest row is still to be completed."""
        self._columns: Columns = {
            "actions": np.zeros((0, *spaces.actions.shape), spaces.actions.dtype),
            "action_logp": np.zeros(0, np.float32),
            "rewards": np.zeros(0),
            "life": np.zeros(0, np.int64),
        }
        for key in ("terminated", "truncated", "valid", "episode_start"):
            self._columns[key] = np.zeros(0, np.bool_)

    def add(
        self, seats: Sequence[Seat], inputs: Columns, state: Sequence[Array], ended: Array
    ) -> None:
        """Write a row for each seat. `ended` is [N, 2]: by which flag."""
        shown = inputs | {f"state/{i}": x for i, x in enumerate(state)}
        if self._spaces.central_size:
            shown["central"] = np.array([seat.central for seat in seats], np.float32)
        first, self._count = self._count, self._count + len(seats)
        if self._count > len(self._columns["valid"]):
            self._resize(shown, slice(first), 2 * self._count)
        columns, rows = self._columns, slice(first, self._count)
        for key, values in shown.items():
            columns[key][rows] = values
        before = np.array([seat.row for seat in seats])
        rewards = np.array([seat.reward for seat in seats])
        columns["episode_start"][rows] = starts = before < 0
        columns["life"][rows] = np.where(
            starts, self._lives + np.arange(len(seats)), columns["life"][before]
        )
        self._lives += len(seats)
        if starts.any():
            before, rewards, ended = before[~starts], rewards[~starts], ended[~starts]
        columns["valid"][before], columns["rewards"][before] = True, rewards
        columns["terminated"][before], columns["truncated"][before] = ended.T
        for row, seat in enumerate(seats, first):
            if seat.terminated or seat.truncated:
                del self._waiting[seat]
            else:
                seat.row, self._waiting[seat] = row, None

    def choose(self, seats: Sequence[Seat], actions: Array, logp: Array) -> None:
        rows = np.array([seat.row for seat in seats])
        self._columns["actions"][rows], self._columns["action_logp"][rows] = actions, logp

    def _resize(self, shown: Columns, kept: slice | Array, size: int) -> None:
        for key, like in (shown | self._columns).items():
            column = np.zeros((size, *like.shape[1:]), like.dtype)
            if key in self._columns:
                values = self._columns[key][kept]
                column[: len(values)] = values
            self._columns[key] = column

    def cut(self, length: int) -> Columns | None:
        """Take out all the completed steps, as a fragment of `length` rows."""
        order = np.argsort(self._columns["life"][: self._count], kind="stable")
        valid = self._columns["valid"][order]
        order = order[valid | np.roll(valid, 1)]
        fragment = self._folded(order, length) if len(order) else None
        kept = np.array([seat.row for seat in self._waiting], np.intp)
        self._resize({}, kept, len(self._columns["valid"]))
        self._count = len(kept)
        for row, seat in enumerate(self._waiting):
            seat.row = row
        return fragment

    def _aligned(self, order: Array, length: int) -> Array:
        """A run that goes on from an earlier fragment must begin where a memory is stored."""
        pieces: list[Array] = []
        at = 0
        for run in np.split(order, np.flatnonzero(np.diff(self._columns["life"][order])) + 1):
            row = at % length
            if row % self._chunk and not self._columns["episode_start"][run[0]]:
                gap = min(-row % self._chunk, length - row)
                run = np.concatenate([np.full(gap, pieces[-1][-1]), run])
            pieces.append(run)
            at += len(run)
        return np.concatenate(pieces)

    def _folded(self, order: Array, length: int) -> Columns:
        if "state/0" in self._columns:
            order = self._aligned(order, length)
        # The last row is never valid, so its copies fill the last sequence up.
        places = np.arange(length + 1)[:, None] + np.arange(0, len(order) - 1, length)
        rows = order.take(places, mode="clip")
        fragment = {}
        for key, column in self._columns.items():
            if key != "life":
                step = self._chunk if key.startswith("state/") else 1
                fragment[key] = column.take(rows[:-1] if key in _STEP_KEYS else rows[::step], 0)
        fragment["rewards"] = self._spaces.clip_rewards(fragment["rewards"]).astype(np.float32)
        return fragment
