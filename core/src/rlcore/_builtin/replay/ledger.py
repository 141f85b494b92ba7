"""Cut a buffer into pieces that never change, so that a save writes only what is new.

A piece holds a stretch of transitions, or the priorities that changed between two saves. Of two
priorities for one transition, the later piece's counts.
"""

import itertools
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rlcore._builtin.replay.buffer import ReplayBuffer
from rlcore._builtin.replay.transitions import Transitions
from rlcore.api import Array, Columns, Piece

_MOST_BYTES, _MOST_PRIORITIES = 8 << 20, 1 << 17
"""In a piece. A save holds one piece in memory at a time."""
_SMALL = 1 / 8
"""A last piece under this share of the most is cut again, so that many saves leave few files."""
_SURPLUS = 1.5
"""Past so many priorities a transition, what still counts of the oldest piece is written again."""
_PRIORITY_BYTES = 12


class Ledger:
    def __init__(self, buffer: ReplayBuffer) -> None:
        self._buffer, self._numbers = buffer, itertools.count(1)
        self.stretches: dict[str, range] = {}
        """The ids in each piece of transitions, by its name."""
        self._changes: dict[str, tuple[int, int]] = {}
        """The number of each piece of priorities, and how many it was cut with."""
        self._holders = np.zeros(buffer.capacity * buffer.is_prioritized, np.uint32)
        """For each slot, the number of the piece that has its priority, or 0."""

    def note_changed(self, ids: Array) -> None:
        if len(self._holders):
            self._holders[ids % len(self._holders)] = 0

    def cut(self) -> list[tuple[str, int | None, int]]:
        """The pieces that make up the buffer now: name, the id after its last step, and bytes."""
        buffer, each = self._buffer, self._buffer.bytes_per_transition
        end, first = buffer.num_added, buffer.num_added - len(buffer)
        # A piece stays until its last step is overwritten, so none is a large share of the buffer.
        most = max(min(int(_MOST_BYTES / each), buffer.capacity // 8), 1)
        kept = [(name, ids) for name, ids in self.stretches.items() if ids.stop > first]
        if kept and len(kept[-1][1]) < most * _SMALL:
            kept.pop()
        self.stretches = dict(kept)
        for start in range(kept[-1][1].stop if kept else first, end, most):
            self.stretches[secrets.token_hex(8)] = ids = range(start, min(start + most, end))
            self.note_changed(np.arange(ids.start, ids.stop))
        self._cut_priorities()
        return [
            *((name, ids.stop, int(len(ids) * each)) for name, ids in self.stretches.items()),
            *((name, None, count * _PRIORITY_BYTES) for name, (_, count) in self._changes.items()),
        ]

    def _cut_priorities(self) -> None:
        holders, changes = self._holders[: len(self._buffer)], self._changes
        if changes and changes[next(reversed(changes))][1] < _MOST_PRIORITIES * _SMALL:
            holders[holders == changes.popitem()[1][0]] = 0
        total = len(holders) - np.count_nonzero(holders) + sum(x for _, x in changes.values())
        while total > _SURPLUS * len(holders):
            number, count = changes.pop(next(iter(changes)))
            slots = np.flatnonzero(holders == number)
            holders[slots], total = 0, total - count + len(slots)
        changed = np.flatnonzero(holders == 0)
        for start in range(0, len(changed), _MOST_PRIORITIES):
            slots = changed[start : start + _MOST_PRIORITIES]
            holders[slots] = number = next(self._numbers)
            changes[secrets.token_hex(8)] = number, len(slots)

    def arrays(self, name: str) -> Columns:
        """A piece of the last `cut`, without what has been overwritten since it was first cut."""
        if name in self._changes:
            slots = np.flatnonzero(self._holders == self._changes[name][0])
            values = self._buffer.priorities(slots).astype(np.float32)
            return {"ids": self._buffer.ids(slots), "priorities": values}
        if name in self.stretches:
            return replace(self._buffer.contents(self.stretches[name]), priorities=None).to_arrays()
        return {}


def saved_transitions(pieces: Sequence[Piece]) -> Iterator[tuple[Piece, Transitions]]:
    """One policy's, oldest first and with their priorities. A piece is read only as it is due."""
    stretches = [piece for piece in pieces if piece.about["end"] is not None]
    ends = {piece.about["shard"]: piece.about["end"] for piece in stretches}
    # By shard, and from the newest transition back.
    by_age = {shard: np.ones(0, np.float32) for shard in ends}

    def reaching(shard: int, count: int) -> Array:
        if (lacking := count - len(by_age[shard])) > 0:
            by_age[shard] = np.pad(by_age[shard], (0, lacking), constant_values=1)
        return by_age[shard]

    for piece in pieces:
        shard = piece.about["shard"]
        if piece.about["end"] is None and shard in ends and (arrays := piece.read()):
            ages = ends[shard] - 1 - arrays["ids"]
            ages, values = ages[ages >= 0], arrays["priorities"][ages >= 0]
            reaching(shard, ages.max(initial=0) + 1)[ages] = values
    for piece in sorted(stretches, key=lambda x: x.about["end"] - ends[x.about["shard"]]):
        if arrays := piece.read():
            part, shard = Transitions.from_arrays(arrays), piece.about["shard"]
            ages = ends[shard] - piece.about["end"] + np.arange(len(part))[::-1]
            yield piece, replace(part, priorities=reaching(shard, ages[0] + 1)[ages])
