"""One policy's moves in the order in which they were made, and fragments cut from them.

A fragment holds each agent's own moves one after another, so that the row after a valid one is that
agent's next observation. These runs are laid end to end and folded into sequences of T rows, which
leaves no gaps however unevenly the agents move.
"""

from collections.abc import Container, Iterator, Sequence

import numpy as np

from rlcore.api import Array, Columns, Spaces, info_value
from rlcore_pettingzoo.games import Seat

_STEP_KEYS = ("actions", "action_logp", "rewards", "terminated", "truncated", "valid")


class Recorder:
    """A row is an observation. It becomes `valid` once its agent has been shown the next."""

    def __init__(
        self, spaces: Spaces, max_seq_len: int, extra: Sequence[str], lives: Iterator[int]
    ) -> None:
        """`extra` names the columns that add-ons need. `lives` gives rising numbers."""
        self._spaces, self._chunk, self._lives = spaces, max_seq_len, lives
        self._extra, self._infos = extra, [name for name in extra if name != "episode"]
        self._count = self._kept = 0
        self._waiting: dict[Seat, int] = {}
        """The seats whose latest row is still to be completed, each with its life's number."""
        self._left: dict[Seat, int] = {}
        """The seats that have left since, each with the row of its last move."""
        self._columns: Columns = {
            "actions": np.zeros((0, *spaces.actions.shape), spaces.actions.dtype),
            "action_logp": np.zeros(0, np.float32),
            "rewards": np.zeros(0),
            "life": np.zeros(0, np.int64),
            "arrival": np.zeros((0, 3)),
        }
        for key in ("terminated", "truncated", "valid", "episode_start"):
            self._columns[key] = np.zeros(0, np.bool_)

    def add(self, seats: Sequence[Seat], inputs: Columns, state: Sequence[Array]) -> None:
        """Write a row for each seat."""
        first, self._count = self._count, self._count + len(seats)
        arrivals: list[float] = []
        for row, seat in enumerate(seats, first):
            if seat.row < 0:
                self._waiting[seat] = next(self._lives)
            elif self._infos:
                self._write_infos(seat)
            arrivals += seat.row, self._waiting[seat], seat.reward
            if seat.terminated or seat.truncated:
                del self._waiting[seat]
                self._left[seat] = seat.row
            seat.row = row
        shown = inputs | {f"state/{i}": x for i, x in enumerate(state)}
        shown["arrival"] = np.array(arrivals, np.float64).reshape(len(seats), -1)
        if self._spaces.central_size:
            shown["central"] = np.array([seat.central for seat in seats], np.float32)
        if self._count > len(self._columns["valid"]):
            self._resize(shown, slice(first), 2 * self._count)
        for key, values in shown.items():
            self._columns[key][first : self._count] = values

    def _write_infos(self, seat: Seat) -> None:
        """What an agent is shown now is the outcome of its move before."""
        for name in self._infos:
            value = info_value(seat.info, name)
            if name not in self._columns:
                shape = len(self._columns["valid"]), *value.shape
                self._columns[name] = np.zeros(shape, value.dtype)
            self._columns[name][seat.row] = value[()]

    def _complete(self, held: Container[Seat]) -> None:
        """What came with each new row is the outcome of its agent's row before."""
        columns, rows = self._columns, slice(self._kept, self._count)
        before, columns["life"][rows], rewards = columns["arrival"][rows].T
        columns["episode_start"][rows] = starts = before < 0
        before = before[~starts].astype(np.intp)
        columns["valid"][before], columns["rewards"][before] = True, rewards[~starts]
        for seat, row in self._left.items():
            columns["valid"][row] = is_final = seat not in held
            columns["rewards"][row] = seat.reward * is_final
            if is_final:
                columns["terminated"][row] = seat.terminated
                columns["truncated"][row] = seat.truncated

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

    def cut(self, length: int, held: Container[Seat]) -> Columns | None:
        """Take out all the completed steps, as a fragment of `length` rows.

        The last moves of the `held` seats stay, as those may still be paid.
        """
        self._complete(held)
        order = np.argsort(self._columns["life"][: self._count], kind="stable")
        valid = self._columns["valid"][order]
        order = order[valid | np.roll(valid, 1)]
        fragment = self._folded(order, length) if len(order) else None
        moves = {seat: row for seat, row in self._left.items() if seat in held}
        seats = [*self._waiting, *moves]
        kept = np.array([*moves.values(), *(seat.row for seat in seats)], np.intp)
        self._resize({}, kept, len(self._columns["valid"]))
        self._count = self._kept = len(kept)
        self._left = {seat: row for row, seat in enumerate(moves)}
        for row, seat in enumerate(seats, len(moves)):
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
            if key not in ("life", "arrival"):
                step = self._chunk if key.startswith("state/") else 1
                is_step = key in _STEP_KEYS or key in self._infos
                fragment[key] = column.take(rows[:-1] if is_step else rows[::step], 0)
        if "episode" in self._extra:
            fragment["episode"] = self._columns["life"][rows[:-1]]
        fragment["rewards"] = self._spaces.clip_rewards(fragment["rewards"]).astype(np.float32)
        return fragment
