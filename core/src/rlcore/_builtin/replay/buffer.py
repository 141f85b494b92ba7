"""A ring of transitions, drawn uniformly or by priority."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlcore._builtin.replay.episodes import EpisodeIndex
from rlcore._builtin.replay.images import Images, RecentPlanes
from rlcore._builtin.replay.priorities import Priorities
from rlcore._builtin.replay.transitions import Transitions

_TREE_BYTES = 10  # a slot: its float64 leaf, and its share of the levels above
_GATHERED_BYTES = 2**20
_MASK = "obs/action_mask"


class ReplayBuffer:
    """Keeps the newest `capacity` transitions in columns that are allocated by the first `add`.

    A transition's id is its number in the order of arrival. An id so tells whether its slot has
    been overwritten since it was drawn.
    """

    def __init__(
        self,
        capacity: int,
        rng: np.random.Generator,
        *,
        priorities: Priorities | None = None,
        compress: bool = False,
        span: int = 1,
    ) -> None:
        """Where the transitions are windows, `span` is their length."""
        self.capacity, self.span = capacity, span
        self.num_added = 0
        self.num_drawn = 0
        self.num_priority_updates = 0
        self._rng = rng
        self._priorities, self.is_prioritized = priorities, priorities is not None
        self._compress = compress
        self._columns: dict[str, NDArray[Any]] = {}  # [capacity, rows, ...]
        self._images: dict[str, Images] = {}
        self._episodes: EpisodeIndex | None = None
        self._recent = RecentPlanes(limit=min(capacity * span, 1 << 13))

    def __len__(self) -> int:
        return min(self.num_added, self.capacity)

    @property
    def bytes_per_transition(self) -> float:
        """The memory that a transition has taken on average."""
        columns = [*self._columns.values(), *(images.planes for images in self._images.values())]
        fixed = sum(column[0].nbytes for column in columns)
        tree = 0 if self._priorities is None else _TREE_BYTES
        return fixed + tree + self._recent.bytes_admitted / max(self.num_added, 1)

    def add(self, transitions: Transitions) -> None:
        """Copy transitions in, over the oldest. Those without a priority get the highest so far."""
        if len(transitions) > self.capacity:
            transitions = transitions[-self.capacity :]
        count = len(transitions)
        if count == 0:
            return
        if not self._columns:
            self._allocate(transitions)
        slots = np.arange(self.num_added, self.num_added + count) % self.capacity
        if self._priorities is not None:
            self._priorities.set(slots, transitions.priorities)
        # Saved transitions may differ from new ones in their columns. No mask allows every action.
        if (mask := transitions.columns.get(_MASK)) is not None and _MASK not in self._columns:
            self._columns[_MASK] = np.ones((self.capacity, *mask.shape[1:]), mask.dtype)
        for name in self._columns.keys() - transitions.columns.keys() - {_MASK}:
            del self._columns[name]
        for name, column in self._columns.items():
            column[slots] = transitions.columns.get(name, 1)
        for name, images in self._images.items():
            arrived = transitions.images[name].encoded(compress=self._compress)
            images.planes[slots] = self._recent.share(arrived)
        if self._episodes:
            self._episodes.add(self.num_added, transitions.columns["episode"][:, 0])
        self.num_added += count

    def draw(self, count: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """The ids of that many transitions, and their importance weights."""
        if self.num_added == 0:
            raise ValueError("An empty replay buffer cannot be sampled.")
        if self._priorities is None:
            slots, weights = self._rng.integers(len(self), size=count), np.ones(count, np.float32)
        else:
            slots, weights = self._priorities.draw(count, len(self), self._rng)
        self.num_drawn += count
        return self.ids(slots), weights

    def sample(self, count: int) -> tuple[dict[str, NDArray[Any]], NDArray[np.int64]]:
        """A time-major batch, with importance `weights`, and its transitions' ids."""
        return next(self.samples(count, 1))

    def samples(self, count: int, times: int) -> Iterator[tuple[dict[str, Any], NDArray[np.int64]]]:
        """That many batches. Small ones are copied out together, which saves most of the calls."""
        size = count * self.bytes_per_transition if times > 1 else 0
        together = max(int(_GATHERED_BYTES / (size or 1)), 1)
        for done in range(0, times, together):
            drawn, weights = self.draw(min(together, times - done) * count)
            ids, weights = drawn.reshape(-1, count), weights.reshape(-1, count)
            slots = ids % self.capacity
            columns = {
                name: np.ascontiguousarray(column.take(slots, axis=0).swapaxes(1, 2))
                for name, column in self._columns.items()
            }
            columns.setdefault("valid", np.ones((len(ids), 1, count), bool))
            columns["weights"] = weights[:, None].repeat(columns["valid"].shape[1], 1)
            for i, own in enumerate(slots):
                batch = {name: x[i] for name, x in columns.items()}
                for name, images in self._images.items():
                    batch[name] = Images(images.format, images.planes[own].swapaxes(0, 1)).join()
                yield batch, ids[i]

    def steps_after(self, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """How many later steps of each one's episode have arrived."""
        if self._episodes is None:
            raise ValueError("Only steps that came with a column `episode` can be followed.")
        return self._episodes.steps_after(ids % self.capacity)

    def fragment(self, ids: NDArray[np.int64], rows: int = 1, ahead: Any = 0) -> dict[str, Any]:
        """A new fragment [rows, N] of what followed each step, from `ahead` steps after it on.

        Past an episode's latest step it repeats that one, in rows that are not `valid`.
        """
        left, wanted = self.steps_after(ids), np.arange(rows)[:, None] + ahead
        assert self._episodes is not None
        slots = self._episodes.later(ids % self.capacity, np.minimum(wanted, left))

        def unrolled(column: NDArray[Any]) -> NDArray[Any]:
            later = column[slots, -1]
            return np.concatenate([column[slots[:1], 0], later]) if column.shape[1] > 1 else later

        found = {name: unrolled(x) for name, x in self._columns.items() if name != "episode"}
        for name, images in self._images.items():
            found[name] = Images(images.format, unrolled(images.planes)).join()
        return found | {"valid": wanted <= left}

    def ids(self, slots: NDArray[np.int64]) -> NDArray[np.int64]:
        newest = self.num_added - 1
        return newest - (newest - slots) % self.capacity

    def priorities(self, slots: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.ones(len(slots)) if self._priorities is None else self._priorities.get(slots)

    def update_priorities(self, ids: NDArray[np.int64], priorities: NDArray[Any]) -> None:
        """Set the priorities of those transitions that are still here."""
        kept = ids >= self.num_added - self.capacity
        if not kept.all():
            ids, priorities = ids[kept], priorities[kept]
        if self._priorities is not None and len(ids):
            self._priorities.set(ids % self.capacity, priorities)
            self.num_priority_updates += len(ids)

    def contents(self, ids: range | None = None) -> Transitions:
        """A copy of everything, or of those `ids` that are still here, oldest first.

        `add` puts it into a buffer of any size.
        """
        ids = range(self.num_added) if ids is None else ids
        slots = np.arange(max(ids.start, self.num_added - len(self)), ids.stop) % self.capacity
        held = Transitions(self._columns, self._images)[slots]
        priorities = self.priorities(slots) if self.is_prioritized else None
        return Transitions(held.columns, held.images, priorities)

    def _allocate(self, example: Transitions) -> None:
        self._episodes = EpisodeIndex(self.capacity) if "episode" in example.columns else None
        for name, column in example.columns.items():
            self._columns[name] = np.empty((self.capacity, *column.shape[1:]), column.dtype)
        for name, images in example.images.items():
            form = images[:1].encoded(compress=self._compress).format
            shape = self.capacity, *images.planes.shape[1:]
            self._images[name] = Images(form, np.empty(shape, object))
