"""Proportional prioritization (Schaul et al. 2016, "Prioritized Experience Replay")."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlcore._replay.sum_tree import SumTree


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
