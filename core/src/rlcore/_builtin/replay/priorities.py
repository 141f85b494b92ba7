"""Proportional prioritization (Schaul et al. 2016, "Prioritized Experience Replay")."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Priorities:
    """Draws slot i with a probability proportional to `(|priority_i| + eps) ** alpha`."""

    def __init__(self, capacity: int, *, alpha: float, beta: float, eps: float) -> None:
        self._tree = SumTree(capacity)
        self._alpha, self._beta, self._eps = alpha, beta, eps
        self._highest = 1.0
        # The slot of least mass is also the least often drawn, so it seldom changes. A search
        # when it does costs less than a second tree.
        self._least_slot = 0
        self._least_mass = 0.0

    def set(self, slots: NDArray[np.int64], priorities: NDArray[Any] | None) -> None:
        """Give slots their priorities, or with None the highest so far."""
        if priorities is None:
            priorities = np.full(len(slots), self._highest)
        priorities = np.abs(priorities, dtype=np.float64)
        highest = float(priorities.max())
        if not np.isfinite(highest):
            raise FloatingPointError(f"A replay priority is {highest}: the TD errors diverged.")
        self._highest = max(self._highest, highest)
        self._tree.update(slots, (priorities + self._eps) ** self._alpha)
        masses = self._tree.values[slots]
        least = masses.argmin()
        if masses[least] <= self._least_mass:
            self._least_slot, self._least_mass = int(slots[least]), float(masses[least])

    def get(self, slots: NDArray[np.int64]) -> NDArray[np.float64]:
        if self._alpha == 0:
            return np.ones(len(slots))
        return np.maximum(self._tree.values[slots] ** (1 / self._alpha) - self._eps, 0.0)

    def draw(
        self, count: int, filled: int, rng: np.random.Generator
    ) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Slots among the first `filled`, and importance weights whose greatest possible is 1."""
        masses = self._tree.values
        if masses[self._least_slot] != self._least_mass:
            self._least_slot = int(masses[:filled].argmin())
            self._least_mass = float(masses[self._least_slot])
        # One draw from each of `count` equal parts of the total, as in the paper.
        slots = self._tree.find((np.arange(count) + rng.random(count)) / count)
        return slots, ((self._least_mass / masses[slots]) ** self._beta).astype(np.float32)


# A level costs a fixed number of NumPy calls, so the tree is wide and shallow. Eight float64
# children fill one cache line.
_SHIFT = 3
_FAN_OUT = 1 << _SHIFT
# The widest top level, which is searched as a plain cumulative sum.
_TOP = 4096
_JUST_UNDER_ONE = 1.0 - 2.0**-52
_ONES = np.ones(_FAN_OUT)


class SumTree:
    """Non-negative values, one a slot, searchable by their cumulative sum."""

    def __init__(self, capacity: int, *, top: int = _TOP) -> None:
        self._levels: list[NDArray[np.float64]] = []  # leaves first, each [parents, fan-out]
        width = capacity
        while width > top:
            width = -(-width // _FAN_OUT)
            self._levels.append(np.zeros((width, _FAN_OUT)))
        self._top = np.zeros(width)
        self._nodes = [level.reshape(-1) for level in self._levels] + [self._top]
        self.values = self._nodes[0][:capacity]
        """The leaves. Read them freely, and change them only through `update`."""

    @property
    def total(self) -> float:
        return float(self._top.sum())

    def update(self, slots: NDArray[np.int64], values: NDArray[np.float64]) -> None:
        """Set the values of slots. A slot that is given twice keeps its last value."""
        self.values[slots] = values
        for level, parents in zip(self._levels, self._nodes[1:], strict=True):
            slots = slots >> _SHIFT
            # Summed afresh from the children, so that rounding errors never build up.
            parents[slots] = level.take(slots, axis=0) @ _ONES

    def find(self, fractions: NDArray[np.float64]) -> NDArray[np.int64]:
        """For each fraction of the total, the first slot whose cumulative sum is over it.

        A slot of value zero is never returned. The total must be positive.
        """
        edges = np.zeros(len(self._top) + 1)
        np.add.accumulate(self._top, out=edges[1:])
        mass = np.minimum(fractions, _JUST_UNDER_ONE) * edges[-1]
        nodes: NDArray[np.int64] = edges.searchsorted(mass, side="right") - 1
        mass -= edges[nodes]

        each = np.arange(len(mass))
        edges = np.zeros((len(mass), _FAN_OUT + 1))
        for level in reversed(self._levels):
            np.add.accumulate(level.take(nodes, axis=0), axis=1, out=edges[:, 1:])
            # Rounding can carry the mass past the last child that is not empty.
            np.minimum(mass, edges[:, -1] * _JUST_UNDER_ONE, out=mass)
            child = (edges > mass[:, None]).argmax(axis=1) - 1
            mass -= edges[each, child]
            nodes = (nodes << _SHIFT) + child
        return nodes
